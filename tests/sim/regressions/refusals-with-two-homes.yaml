about: A subscriber moves to a node that was wiped, and makes a second home. It refuses both copies of a message.
mesh: |
  nodes:
    n1: {address: "n1:7400", store: {segment_size: 4MiB, cleanup_interval: 1s, compression: lz4}}
    n2: {address: "n2:7400", store: {segment_size: 1MiB}}
  links:
    - {between: [n2, n1], cost: 2}
seed: 1005
limit: 127s
network:
- {between: [n2, n1], latency: 59ms, loss: 3%}
producers:
- {name: p2, node: n2, to: topic://VirtualTopic.sim, count: 28, start: 922ms, every: 18ms, size: 100B, window: 1}
consumers:
- {name: c1, node: n1, from: topic://VirtualTopic.sim, prefetch: 1, no_local: true, result_to: topic://VirtualTopic.sim}
- {name: c3, node: n2, from: topic://VirtualTopic.sim, prefetch: 100}
- {name: c4, node: n1, from: topic://VirtualTopic.sim, prefetch: 10, moves: [{at: 2347ms, to: n2}, {at: 1443ms, to: n2}], durable: true, refuse: {every: 10, times: 2}}
faults:
- {at: 980ms, for: 423ms, wipe: n2}
