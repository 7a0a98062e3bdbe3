about: A message is on its way to a node that then makes a second home, and has not heard of the first.
mesh: |
  nodes:
    n1: {address: "n1:7400", store: {segment_size: 256KiB}}
    n2: {address: "n2:7400", store: {segment_size: 1MiB, checkpoint_interval: 1s, cleanup_interval: 1s, index_cache: 1KiB, compression: lz4, archive: old}}
    n3: {address: "n3:7400", store: {segment_size: 1MiB, checkpoint_interval: 1s, compression: lz4, archive: old}, limits: {memory: 16MiB}}
    n4: {address: "n4:7400", store: {segment_size: 64KiB}}
    n5: {address: "n5:7400", store: {segment_size: 64KiB, cleanup_interval: 1s, archive: old}, limits: {memory: 16MiB}}
    n6: {address: "n6:7400", store: {segment_size: 4MiB, checkpoint_interval: 1s, cleanup_interval: 1s, index_cache: 1KiB, write_batch: 4KiB, compression: lz4}}
  links:
    - {between: [n1, n2], cost: 1}
    - {between: [n3, n1], cost: 1}
    - {between: [n1, n4], cost: 1}
    - {between: [n3, n2], cost: 10}
    - {between: [n5, n2], cost: 2}
    - {between: [n4, n3], cost: 5}
    - {between: [n3, n6], cost: 1}
  destinations:
    - {match: "queue://sim.a", redelivery: {max: 2, delay: 300ms, backoff: 2}, dead_letter: "queue://DLQ.*"}
    - {match: "queue://sim.tight", memory_limit: 32KiB, store_limit: 32KiB, send_timeout: 1164ms}
    - {match: "topic://sim.news", history: 5}
    - {match: "queue://Consumer.A.VirtualTopic.sim", remove_after: 720h}
    - {match: "queue://sim.b", memory_limit: 64KiB, store_limit: 8192KiB}
    - {match: "topic://sim.b", memory_limit: 64KiB}
without:
- n4
seed: 100447
limit: 205s
producers:
- {name: p2, node: n3, to: topic://sim.news, count: 73, start: 558ms, size: 100B, persistent: false, window: 1}
consumers:
- {name: c5, node: n6, from: topic://sim.news, start: 788ms, prefetch: 10, moves: [{at: 3251ms, to: n2}, {at: 7682ms, to: n2}, {at: 4169ms, to: n5}], durable: true}
faults:
- {at: 695ms, for: 2677ms, partition: [n2]}
- {at: 804ms, for: 1388ms, wipe: n3}
