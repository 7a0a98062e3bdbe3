about: >
  A durable subscriber goes from San Francisco to Frankfurt while the Atlantic link is down and its home loses
  power. It misses nothing: Frankfurt keeps what is published meanwhile, and the backlog follows it after the heal.
topology: ../../topologies/three-datacenters.yaml

producers:
  - {name: exchange, node: fra, to: "topic://trades", count: 200, every: 100ms, start: 4s, properties: {venue: [eu, us]}}
consumers:
  - name: auditor
    node: sfo
    from: topic://trades
    durable: true
    selector: venue = 'eu'
    moves: [{at: 12s, to: fra}]

faults:
  - {at: 8s, for: 20s, cut: [fra, nyc]}
  - {at: 15s, for: 2s, crash: sfo}

expect:
  - consumed: {by: auditor, at_least: 100, at_most: 100}
  - crossed: {from: nyc, to: sfo, at_most: 100}
