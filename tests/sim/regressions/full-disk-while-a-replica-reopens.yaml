about: A write fails on a full disk, at an offset past the end of its file. Undoing it must need no room.
mesh: |
  nodes:
    n1: {replicas: {a: {address: "a.n1:7400"}, b: {address: "b.n1:7400"}, c: {address: "c.n1:7400"}}, store: {segment_size: 64KiB, cleanup_interval: 1s, write_batch: 4KiB, archive: old, scrub_interval: 3s}}
    n2: {address: "n2:7400", store: {segment_size: 64KiB, checkpoint_interval: 1s, cleanup_interval: 1s, write_batch: 4KiB, compression: lz4, archive: old}}
    n3: {replicas: {a: {address: "a.n3:7400"}, b: {address: "b.n3:7400"}, c: {address: "c.n3:7400"}, d: {address: "d.n3:7400"}}, store: {segment_size: 256KiB, scrub_interval: 3s}}
    n4: {address: "n4:7400", store: {segment_size: 256KiB}}
    n5: {address: "n5:7400", store: {segment_size: 64KiB, checkpoint_interval: 1s, cleanup_interval: 1s, archive: old}}
    n6: {address: "n6:7400", store: {segment_size: 64KiB}}
    n7: {replicas: {a: {address: "a.n7:7400", witness: true}, b: {address: "b.n7:7400"}, c: {address: "c.n7:7400"}}, store: {segment_size: 256KiB, scrub_interval: 3s}}
  links:
    - {between: [n1, n2], cost: 2}
    - {between: [n4, n1], cost: 1}
    - {between: [n1, n5], cost: 5, exclude: ["topic://>"]}
    - {between: [n3, n2], cost: 5}
    - {between: [n2, n4], cost: 5}
    - {between: [n2, n7], cost: 1}
    - {between: [n4, n6], cost: 5}
    - {between: [n6, n5], cost: 1, exclude: ["topic://>"]}
    - {between: [n6, n7], cost: 2}
  destinations:
    - {match: "queue://sim.urgent", prioritized: true}
    - {match: "queue://sim.tight", memory_limit: 32KiB, store_limit: 32KiB, send_timeout: 1289ms}
    - {match: "topic://sim.news", history: 5}
    - {match: "queue://Consumer.A.VirtualTopic.sim", remove_after: 3s}
    - {match: "queue://sim.b", memory_limit: 64KiB, store_limit: 256KiB}
    - {match: "topic://sim.b", memory_limit: 64KiB}
seed: 222079817291781
limit: 254s
network:
- {between: [n6, n7], latency: 11ms, loss: 1%}
consumers:
- {name: c1, node: n2, protocol: failover, from: topic://sim.b, stop: 3818ms, prefetch: 100, work: 40ms, durable: true, unsubscribe: true}
faults:
- {at: 0ms, for: 14836ms, partition: [n5]}
- {at: 71ms, for: 2881ms, flap: {between: [n2, n1], down: 6699ms, up: 1850ms}}
- {at: 376ms, for: 7523ms, full_disk: n3/a}
- {at: 2036ms, for: 2039ms, wipe: n7/b}
- {at: 2294ms, for: 33051ms, slow_disk: {node: n3/a, sync: 4194ms}}
- {at: 2921ms, for: 31290ms, crash: n7/a}
- {at: 3353ms, for: 13242ms, rot: n3/a}
- {at: 3353ms, for: 13242ms, rot: n3/a}
