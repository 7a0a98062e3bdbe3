about: A durable subscriber moves onto the way of its own backlog, which is rerouted and so may be overtaken.
mesh: |
  nodes:
    n1: {address: "n1:7400", store: {segment_size: 64KiB}}
    n2: {address: "n2:7400", store: {segment_size: 4MiB}}
    n3: {address: "n3:7400", store: {segment_size: 4MiB, index_cache: 1KiB, compression: lz4, archive: old}}
    n4: {address: "n4:7400", store: {segment_size: 64KiB}}
    n5: {address: "n5:7400", store: {segment_size: 64KiB, cleanup_interval: 1s, index_cache: 1KiB, compression: lz4, archive: old}}
  links:
    - {between: [n2, n1], cost: 1}
    - {between: [n3, n1], cost: 1}
    - {between: [n2, n3], cost: 10}
    - {between: [n2, n4], cost: 1}
    - {between: [n5, n4], cost: 2}
seed: 1286
limit: 160s
producers:
- {name: p1, node: n5, to: topic://sim.a, count: 96, start: 1310ms, every: 19ms, size: 100B, window: 1}
consumers:
- {name: c3, node: n4, from: topic://sim.a, prefetch: 1, moves: [{at: 4838ms, to: n3}, {at: 2843ms, to: n1}, {at: 2939ms, to: n2}], durable: true}
