about: A subscriber falls a few messages behind, after far more than its topic's memory limit has passed.
mesh: |
  nodes: {a: {}}
  destinations: [{match: "topic://t", memory_limit: 64KiB, slow_subscribers: drop, pending_limit: 50}]
producers: [{name: p, node: a, to: "topic://t", count: 120, size: 1KiB, every: 50ms, start: 1s}]
consumers: [{name: c, node: a, from: "topic://t", prefetch: 1, stalls: [{at: 6s, for: 500ms}]}]
