about: A drain is cancelled while its heir is down, which leaves a durable subscription with two homes.
mesh: |
  nodes:
    n1: {address: "n1:7400", store: {segment_size: 1MiB}}
    n2: {address: "n2:7400", store: {segment_size: 1MiB}}
  links:
    - {between: [n2, n1], cost: 10}
  destinations:
    - {match: "queue://sim.a", redelivery: {max: 2, delay: 300ms, backoff: 2}, dead_letter: "queue://DLQ.*"}
    - {match: "topic://sim.news", history: 40}
    - {match: "topic://sim.ticks", slow_subscribers: drop, pending_limit: 5}
    - {match: "topic://sim.a", remove_after: 3s}
    - {match: "queue://Consumer.A.VirtualTopic.sim", remove_after: 3s}
seed: 100745
limit: 170s
producers:
- {name: p2, node: n1, to: topic://VirtualTopic.sim, count: 185, start: 2649ms, every: 32ms, size: 0B, persistent: false, window: 1}
consumers:
- {name: c3, node: n1, from: topic://VirtualTopic.sim, prefetch: 100, durable: true, refuse: {every: 7, times: 2}}
faults:
- {at: 2153ms, for: 31239ms, retire: n1}
- {at: 2518ms, for: 34835ms, kill: n2}
