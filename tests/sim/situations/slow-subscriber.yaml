about: A subscriber hangs on a topic that drops. Its producer and the other subscriber do not notice.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
  destinations: [{match: "topic://t", memory_limit: 128KiB, slow_subscribers: drop, pending_limit: 20}]
producers: [{name: p, node: a, to: "topic://t", count: 300, size: 1KiB, every: 10ms, start: 2s}]
consumers:
  - {name: hung, node: b, from: "topic://t", prefetch: 1, stalls: [{at: 0s, for: 10s}]}
  - {name: sound, node: b, from: "topic://t"}
expect:
  - latency: {of: p, to: sound, at_most: 200ms}
  - consumed: {by: sound, at_least: 300}
  - consumed: {by: hung, at_least: 21, at_most: 21}
