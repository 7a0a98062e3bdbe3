about: A busy consumer on each side shares one backlog evenly, without trading it to and fro.
topology: ../pair.yaml
network: [{latency: 50ms}]
producers: [{name: p, node: a, to: "queue://q", count: 10000, window: 500, start: 1s}]
consumers:
  - {name: near, node: a, from: "queue://q", prefetch: 1, work: 10ms}
  - {name: far, node: b, from: "queue://q", prefetch: 1, work: 10ms}
expect:
  - consumed: {by: near, at_least: 4000, at_most: 6000}
  - consumed: {by: far, at_least: 4000, at_most: 6000}
  - backlog: {node: b, at_most: 199}
  - crossed: {from: b, to: a, at_most: 199}
