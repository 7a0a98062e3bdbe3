about: >
  The Atlantic link drops for ten minutes, and Frankfurt loses power in the middle of it. Orders wait on Frankfurt's
  disk, and all reach San Francisco soon after the link is back.
topology: ../../topologies/three-datacenters.yaml

network:
  - {between: [fra, nyc], latency: 45ms, jitter: 3ms, loss: 0.1%, bandwidth: 100Mbit}
  - {between: [nyc, sfo], latency: 35ms}

producers:
  - {name: shop, node: fra, to: "queue://orders", count: 1400, every: 500ms, size: 1KiB}
consumers:
  - {name: warehouse, node: sfo, from: "queue://orders"}

faults:
  - {at: 1m, for: 10m, cut: [fra, nyc]}
  - {at: 5m, for: 30s, crash: fra}

expect:
  - relinked: {within: 5s}
  - delivered: {within: 30s}
  - backlog: {node: fra, at_least: 1000}
  - backlog: {node: nyc, at_most: 500}
