about: >
  Four subscribers on three nodes follow prices from the east shop. Each price crosses each link once. The link to
  the west shop carries nothing internal, as its filter says.
topology: ../../topologies/hub-and-spoke.yaml

producers:
  - {name: prices, node: east, to: "topic://prices.eu", count: 200, every: 25ms, start: 2s, persistent: false}
  - {name: gossip, node: hub, to: "topic://internal.news", count: 50, every: 100ms, start: 2s, persistent: false}
consumers:
  - {name: till, node: east, from: "topic://prices.eu"}
  - {name: audit, node: hub, from: "topic://>"}
  - {name: board, node: west, from: "topic://prices.*"}
  - {name: nosy, node: west, from: "topic://>"}

expect:
  - crossed: {from: east, to: hub, at_least: 200, at_most: 200}
  - crossed: {from: hub, to: west, at_least: 200, at_most: 200}
  - consumed: {by: audit, at_least: 250}
  - consumed: {by: nosy, at_least: 200, at_most: 200}
