about: The home of a durable subscription and of a virtual topic's queue starts once on an empty folder.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
producers:
  - {name: news, node: b, to: "topic://VirtualTopic.t", count: 50, every: 200ms, start: 2s}
consumers:
  - {name: reader, node: a, from: "topic://VirtualTopic.t", durable: true, stop: 1s}
  - {name: worker, node: a, from: "queue://Consumer.A.VirtualTopic.t", stop: 1s}
faults:
  - {at: 3s, for: 2s, kill: a}
  - {at: 5s, for: 5s, missing_store: a}
