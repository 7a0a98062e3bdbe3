about: The sender keeps its messages in memory, and restarts.
mesh: |
  nodes: {a: {address: "a:7400", store: {kind: memory}}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
producers:
  - {name: before, node: a, to: "queue://q", count: 1000, window: 20, every: 2ms}
  - {name: after, node: a, to: "queue://q", count: 10, start: 8s}
  - {name: back, node: b, to: "queue://back", count: 10, start: 8s}
consumers:
  - {name: far, node: b, from: "queue://q"}
  - {name: new, node: a, from: "queue://back", start: 7s}
faults: [{at: 6s, for: 1s, stop: a}]
expect:
  - consumed: {by: far, at_least: 1010}
  - consumed: {by: new, at_least: 10}
  - latency: {of: after, at_most: 6s}
