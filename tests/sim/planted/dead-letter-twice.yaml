about: A durable subscriber refuses some messages for good.
mesh: |
  nodes: {a: {}}
  destinations: [{match: "topic://t", redelivery: {max: 0}}]
producers: [{name: p, node: a, to: "topic://t", count: 10, start: 1s}]
consumers:
  - {name: c, node: a, from: "topic://t", durable: true, refuse: {every: 5}}
  - {name: undertaker, node: a, from: "queue://ActiveMQ.DLQ"}
