about: A node's clock is an hour behind just when a message is due. It must fire once the clock is right again.
mesh: 'nodes: {a: {}}'
producers: [{name: p, node: a, to: "queue://q", count: 1, schedule: {delay: 5s}}]
consumers: [{name: c, node: a, from: "queue://q"}]
faults: [{at: 4s, for: 2s, skew: {node: a, by: -1h}}]
expect:
  - latency: {of: p, at_most: 3s}
