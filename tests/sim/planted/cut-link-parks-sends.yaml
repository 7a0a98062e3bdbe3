about: A producer waits at a limit until a local consumer comes. A link that has no part in it is cut for good.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
  destinations: [{match: "queue://q", store_limit: 32KiB}]
limit: 45s
producers: [{name: p, node: a, to: "queue://q", count: 20, size: 8KiB, start: 2s}]
consumers: [{name: c, node: a, from: "queue://q", start: 12s}]
faults: [{at: 2s, cut: [a, b]}]
