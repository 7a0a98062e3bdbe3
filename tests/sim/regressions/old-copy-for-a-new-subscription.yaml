about: A copy without a timestamp waits out a partition, and reaches a subscription that has been deleted and made anew.
mesh: |
  nodes:
    n1: {address: "n1:7400", store: {segment_size: 1MiB}}
    n2: {address: "n2:7400", store: {segment_size: 256KiB, checkpoint_interval: 1s, compression: lz4, journals: [{name: x, match: "queue://sim.a"}, {match: ["queue://>", "topic://>"], per_destination: true}]}}
    n3: {address: "n3:7400", store: {segment_size: 256KiB}}
    n4: {address: "n4:7400", store: {segment_size: 4MiB, cleanup_interval: 1s, write_batch: 4KiB, archive: old}}
  links:
    - {between: [n2, n1], cost: 10}
    - {between: [n1, n4], cost: 1}
    - {between: [n2, n3], cost: 5}
  destinations:
    - {match: "queue://sim.urgent", prioritized: true}
    - {match: "queue://sim.tight", memory_limit: 32KiB, store_limit: 32KiB, send_timeout: 1227ms}
    - {match: "queue://sim.split", forward_to: ["queue://sim.c", {to: "topic://sim.a", selector: "color = 'red'"}], keep: false}
    - {match: "topic://sim.a", remove_after: 3s}
without:
- n1
seed: 910707
limit: 165s
producers:
- {name: p2, node: n3, protocol: openwire, to: queue://sim.split, count: 131, start: 1050ms, every: 15ms, size: 100B, window: 1, properties: {color: [red, green, blue], weight: ["1", "2", "3", "4", "5"]}}
consumers:
- {name: c4, node: n4, from: topic://sim.a, prefetch: 100, moves: [{at: 1836ms, to: n3}, {at: 3452ms, to: n2}, {at: 2373ms, to: n3}], durable: true}
- {name: c13, node: n2, from: topic://sim.a, stop: 5329ms, prefetch: 10}
faults:
- {at: 2972ms, for: 1633ms, kill: n2}
- {at: 3967ms, for: 16856ms, partition: [n3]}
