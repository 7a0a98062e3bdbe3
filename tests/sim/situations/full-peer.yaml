about: A stalled durable subscriber fills its node's store. The rest waits at the origin, and a queue keeps moving.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400", limits: {store: 1MiB}}}
  links: [{between: [a, b]}]
producers:
  - {name: flood, node: a, to: "topic://t", count: 100, size: 32KiB, start: 3s}
  - {name: trickle, node: a, to: "queue://q", count: 30, every: 500ms, start: 3s}
consumers:
  - {name: subscriber, node: b, from: "topic://t", durable: true, prefetch: 1, stalls: [{at: 0s, for: 20s}]}
  - {name: reader, node: b, from: "queue://q"}
expect:
  - backlog: {node: b, at_most: 32}
  - backlog: {node: a, at_least: 68}
  - latency: {of: trickle, at_most: 500ms}
  - consumed: {by: subscriber, at_least: 100}
