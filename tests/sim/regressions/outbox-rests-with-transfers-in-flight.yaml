about: An outbox comes to rest with transfers in flight, and the next message must not overtake what waited in it.
mesh: |
  nodes:
    n1: {address: "n1:7400", store: {segment_size: 64KiB}}
    n2: {address: "n2:7400", store: {segment_size: 64KiB, checkpoint_interval: 1s, write_batch: 4KiB, compression: lz4, archive: old}}
    n3: {address: "n3:7400", store: {segment_size: 64KiB}}
    n4: {address: "n4:7400", store: {segment_size: 64KiB, cleanup_interval: 1s, journals: [{name: x, match: "queue://sim.a"}, {match: ["queue://>", "topic://>"], per_destination: true}]}}
    n5: {address: "n5:7400", store: {kind: memory}}
    n6: {address: "n6:7400", store: {segment_size: 64KiB}}
    n7: {address: "n7:7400", store: {segment_size: 1MiB, cleanup_interval: 1s, write_batch: 4KiB, compression: lz4}}
    n8: {address: "n8:7400", store: {segment_size: 1MiB, checkpoint_interval: 1s, cleanup_interval: 1s, index_cache: 1KiB, compression: lz4, archive: old, journals: [{name: x, match: "queue://sim.a"}, {match: ["queue://>", "topic://>"], per_destination: true}]}}
    n9: {address: "n9:7400", store: {segment_size: 1MiB, cleanup_interval: 1s, index_cache: 1KiB, archive: old}}
  links:
    - {between: [n2, n1], cost: 5}
    - {between: [n3, n1], cost: 5}
    - {between: [n2, n4], cost: 1}
    - {between: [n3, n5], cost: 1}
    - {between: [n7, n3], cost: 1}
    - {between: [n3, n9], cost: 1}
    - {between: [n6, n4], cost: 1}
    - {between: [n5, n8], cost: 1}
  destinations:
    - {match: "queue://sim.urgent", prioritized: true}
    - {match: "queue://sim.split", forward_to: ["queue://sim.c", {to: "topic://sim.a", selector: "color = 'red'"}], keep: false}
    - {match: "topic://sim.news", history: 1}
    - {match: "topic://sim.ticks", slow_subscribers: drop, pending_limit: 5}
    - {match: "topic://sim.a", remove_after: 20s}
    - {match: "queue://Consumer.A.VirtualTopic.sim", remove_after: 20s}
    - {match: "queue://sim.b", memory_limit: 1024KiB, store_limit: 256KiB}
    - {match: "topic://sim.b", memory_limit: 1024KiB}
without:
- n7
- n8
seed: 101534
limit: 182s
producers:
- {name: p2, node: n5, to: queue://sim.b, count: 76, start: 1918ms, every: 38ms, size: 4KiB, persistent: false, window: 1, properties: {color: [red, green, blue], weight: ["1", "2", "3", "4", "5"]}, groups: [g1, g2]}
consumers:
- {name: c2, node: n6, from: queue://sim.b, start: 1719ms, prefetch: 10, result_to: queue://sim.results}
- {name: c4, node: n9, from: queue://sim.b, start: 7472ms, prefetch: 10}
- {name: c5, node: n1, protocol: openwire, from: queue://sim.results, prefetch: 1, batch: 9}
faults:
- {at: 1696ms, for: 5979ms, degrade: {between: [n2, n4], latency: 510ms, loss: 10%, duplicate: 5%, reorder: 0%}}
