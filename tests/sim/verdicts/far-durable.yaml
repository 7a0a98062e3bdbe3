about: A topic has a subscriber beside its producer, and a durable one behind a cut of five minutes.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
producers: [{name: p, node: a, to: "topic://t", count: 50, every: 100ms, start: 15s}]
consumers:
  - {name: near, node: a, from: "topic://t"}
  - {name: far, node: b, from: "topic://t", durable: true}
faults: [{at: 5s, for: 5m, cut: [a, b]}]
