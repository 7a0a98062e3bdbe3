about: A second process with an empty store dials in under a node's name. The link stays with the first.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
producers:
  - {name: news, node: b, to: "topic://t", count: 80, every: 200ms, start: 1s}
consumers:
  - {name: reader, node: a, from: "topic://t", durable: true}
faults:
  - {at: 3s, for: 12s, twin: a}
expect:
  - consumed: {by: reader, at_least: 80}
  - connections: {between: [a, b], at_most: 1}
