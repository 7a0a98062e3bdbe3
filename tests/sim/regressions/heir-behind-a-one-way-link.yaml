about: A drain chose the cheapest neighbour, from which no link led back, and a durable subscriber got nothing more.
mesh: |
  nodes: {old: {address: "old:7400"}, main: {address: "main:7400"}, sink: {address: "sink:7400"}}
  links:
    - {between: [old, main], cost: 10}
    - {from: old, to: sink, cost: 1}
    - {between: [main, sink], cost: 10, exclude: ["topic://>"]}
producers:
  - {name: news, node: main, to: "topic://t", count: 20, every: 500ms, start: 1s}
consumers:
  - {name: reader, node: old, from: "topic://t", durable: true, moves: [{at: 2300ms, to: main}]}
faults: [{at: 2s, for: 18s, retire: old}]
expect:
  - consumed: {by: reader, at_least: 20}
