about: What a hung exclusive consumer selects waits for it, and rightly comes after what it did not select.
mesh: |
  nodes:
    n1: {address: "n1:7400", store: {segment_size: 256KiB}}
    n2: {address: "n2:7400", store: {segment_size: 4MiB}}
    n3: {address: "n3:7400", store: {segment_size: 64KiB}}
    n4: {address: "n4:7400", store: {segment_size: 256KiB}}
    n5: {address: "n5:7400", store: {segment_size: 64KiB}}
    n6: {address: "n6:7400", store: {segment_size: 64KiB}}
  links:
    - {between: [n2, n1], cost: 1}
    - {from: n3, to: n1, cost: 1}
    - {between: [n1, n5], cost: 1, exclude: ["queue://sim.a"]}
    - {between: [n2, n6], cost: 1}
    - {between: [n4, n3], cost: 2}
    - {between: [n3, n6], cost: 2}
  destinations:
    - {match: "queue://sim.urgent", prioritized: true}
    - {match: "queue://sim.split", forward_to: ["queue://sim.c", {to: "topic://sim.a", selector: "color = 'red'"}], keep: true}
    - {match: "topic://sim.news", history: 5}
    - {match: "topic://sim.ticks", slow_subscribers: disconnect, pending_limit: 5}
without:
- n6
- n4
seed: 366
limit: 152s
producers:
- {name: p2, node: n5, to: queue://sim.split, count: 92, start: 780ms, every: 21ms, size: 100B, window: 1, moves: [{at: 1264ms, to: n2}, {at: 4543ms, to: n3}], properties: {color: [red, green, blue], weight: ["1", "2", "3", "4", "5"]}}
consumers:
- {name: c2, node: n2, from: queue://sim.split, start: 1713ms, stop: 4888ms, prefetch: 1, abrupt: true, stalls: [{at: 2583ms}], selector: weight > 2, exclusive: true}
- {name: c4, node: n1, from: queue://sim.split, start: 2577ms, prefetch: 100}
