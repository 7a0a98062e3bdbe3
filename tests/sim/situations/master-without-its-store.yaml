about: A master loses its store and keeps its links, beside the standby that has taken over. First it dials, then it is dialled.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
producers:
  - {name: orders, node: a, to: "queue://q", count: 120, every: 200ms, start: 1s, protocol: failover}
  - {name: news, node: b, to: "topic://t", count: 120, every: 200ms, start: 1s, protocol: failover}
consumers:
  - {name: worker, node: b, from: "queue://q"}
  - {name: reader, node: a, from: "topic://t", durable: true}
faults:
  - {at: 3s, for: 9s, standby: {node: a}}
  - {at: 14s, for: 9s, standby: {node: b, after: 2s}}
expect:
  - consumed: {by: worker, at_least: 120}
  - consumed: {by: reader, at_least: 120}
