about: >
  A consumer of large reports stalls. Its backlog stays in Frankfurt, where it was produced, because credit lets only
  a few megabytes ahead. Alerts share both links with it, and do not notice.
topology: ../../topologies/three-datacenters.yaml

producers:
  - {name: reports, node: fra, to: "queue://reports", count: 200, size: 128KiB, window: 4, start: 1s}
  - {name: alerts, node: fra, to: "queue://alerts", count: 100, every: 200ms, start: 1s}
consumers:
  - {name: archive, node: sfo, from: "queue://reports", prefetch: 1, stalls: [{at: 0s, for: 20s}]}
  - {name: pager, node: sfo, from: "queue://alerts"}

expect:
  - backlog: {node: fra, at_least: 130}
  - latency: {of: alerts, at_most: 1s}
  - consumed: {by: archive, at_least: 200}
