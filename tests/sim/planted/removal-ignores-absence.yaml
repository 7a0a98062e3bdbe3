about: A durable subscriber is away for much less than `remove_after`.
mesh: |
  nodes: {a: {}}
  destinations: [{match: "topic://t", remove_after: 720h}]
producers: [{name: p, node: a, to: "topic://t", count: 10, every: 7s, start: 3s}]
consumers: [{name: c, node: a, from: "topic://t", durable: true, stop: 1s}]
