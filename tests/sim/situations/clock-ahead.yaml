about: The receiver's clock is ten minutes ahead. A message with a minute to live is still delivered.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "queue://q", count: 1, lifetime: 60s, start: 2s}]
consumers: [{name: c, node: b, from: "queue://q"}]
faults: [{at: 0s, skew: {node: b, by: 10m}}]
expect:
  - consumed: {by: c, at_least: 1}
  - dead_lettered: {at_most: 0}
