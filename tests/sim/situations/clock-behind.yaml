about: The receiver's clock is ten minutes behind. A message that has waited there for two minutes has still expired.
topology: ../pair.yaml
producers:
  - {name: plug, node: a, to: "queue://q", count: 1, start: 1s}
  - {name: p, node: a, to: "queue://q", count: 1, lifetime: 60s, start: 2s}
consumers: [{name: c, node: b, from: "queue://q", prefetch: 1, stalls: [{at: 0s, for: 122s}]}]
faults: [{at: 0s, skew: {node: b, by: -10m}}]
expect:
  - crossed: {from: a, to: b, at_least: 2}
  - consumed: {by: c, at_least: 1, at_most: 1}
  - dead_lettered: {at_least: 1}
