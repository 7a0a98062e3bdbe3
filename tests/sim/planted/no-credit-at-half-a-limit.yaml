about: Two backlogs take more than half of b's memory, and less than all of it. A third queue must still get there.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400", limits: {memory: 2MiB}}}
  links: [{between: [a, b]}]
  destinations: [{match: "queue://one", store_limit: 1KiB}, {match: "queue://other", store_limit: 1KiB}]
limit: 40s
producers:
  - {name: one, node: b, to: "queue://one", count: 10, size: 64KiB, persistent: false}
  - {name: other, node: b, to: "queue://other", count: 10, size: 64KiB, persistent: false}
  - {name: p, node: a, to: "queue://q", count: 10, start: 3s}
consumers: [{name: c, node: b, from: "queue://q"}]
