about: A subscriber leaves its node and comes back, so the copy for that node crosses a link by itself.
mesh: |
  nodes:
    n1: {address: "n1:7400", store: {segment_size: 4MiB}}
    n2: {address: "n2:7400", store: {segment_size: 256KiB}}
    n3: {address: "n3:7400", store: {segment_size: 64KiB, checkpoint_interval: 1s, index_cache: 1KiB, compression: lz4}}
    n4: {address: "n4:7400", store: {segment_size: 64KiB, checkpoint_interval: 1s, cleanup_interval: 1s, index_cache: 1KiB, compression: lz4, archive: old}}
    n5: {address: "n5:7400", store: {segment_size: 1MiB, cleanup_interval: 1s, index_cache: 1KiB, archive: old}}
  links:
    - {between: [n2, n1], cost: 1}
    - {between: [n1, n4], cost: 10}
    - {between: [n2, n3], cost: 1}
    - {between: [n2, n5], cost: 2}
    - {between: [n3, n4], cost: 10, include: ["queue://sim.a", "topic://sim.*"]}
    - {between: [n4, n5], cost: 2}
seed: 100713
limit: 265s
network:
- {latency: 20ms}
- {between: [n3, n4], latency: 70ms}
producers:
- {name: p2, node: n4, to: topic://sim.sim, count: 9, start: 5390ms, every: 105ms, size: 4KiB, window: 8}
consumers:
- {name: c1, node: n3, from: topic://sim.*, start: 5704ms, stop: 7033ms, prefetch: 10, moves: [{at: 6683ms, to: n1}, {at: 5872ms, to: n2}, {at: 6326ms, to: n3}]}
