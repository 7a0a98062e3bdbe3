about: >
  A new data center joins a loaded mesh, and an old one is drained and retired, while links break and nodes lose
  power. The old one's backlog and its durable subscription move without loss, although no consumer asks for them yet.
mesh: |
  nodes:
    fra: {address: "fra:7400"}
    old: {address: "old:7400"}
    nyc: {address: "nyc:7400"}
    new: {address: "new:7400"}
  links:
    - between: [fra, old]
    - between: [old, nyc]
    - between: [fra, new]
    - between: [new, nyc]
network: [{latency: 20ms, jitter: 10ms, loss: 1%}]

producers:
  - {name: shop, node: fra, to: "queue://orders", count: 400, every: 100ms}
  - {name: archive, node: old, to: "queue://invoices", count: 300, size: 2KiB, window: 20}
  - {name: exchange, node: fra, to: "topic://trades", count: 350, every: 100ms, start: 4s}
consumers:
  - {name: warehouse, node: nyc, from: "queue://orders"}
  - {name: packer, node: old, from: "queue://orders", moves: [{at: 14s, to: new}]}
  - {name: accountant, node: new, from: "queue://invoices", start: 50s}
  - {name: auditor, node: old, from: "topic://trades", durable: true, moves: [{at: 30s, to: nyc}]}
  - {name: ticker, node: fra, from: "topic://trades"}

faults:
  - {at: 0s, for: 8s, join: new}
  - {at: 7s, for: 3s, cut: [fra, old]}
  - {at: 12s, retire: old}
  - {at: 12500ms, for: 1s, crash: old, after_disk_calls: 3}
  - {at: 14s, for: 2s, crash: fra, after_disk_calls: 5}
  - {at: 17s, for: 8s, cut: [old, nyc]}

expect:
  - consumed: {by: accountant, at_least: 300, at_most: 300}
  - crossed: {from: old, to: fra, at_least: 300}
