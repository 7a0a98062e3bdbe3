about: Copies for a subscriber that has gone are dropped while they are paged out. The node must wait for its disk, not spin.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
  destinations: [{match: "topic://t", memory_limit: 128KiB}]
producers: [{name: p, node: a, to: "topic://t", count: 30, size: 48KiB, every: 200ms, start: 1s}]
consumers: [{name: c, node: b, from: "topic://t", prefetch: 1, stalls: [{at: 0s}], stop: 4s, abrupt: true}]
faults: [{at: 5s, for: 5s, slow_disk: {node: a, sync: 500ms}}]
