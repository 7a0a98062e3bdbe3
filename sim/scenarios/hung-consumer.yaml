about: >
  The only consumer, in San Francisco, hangs. When another starts in Frankfurt, the messages that had already
  travelled come back the way they went. Only the ten in the hung consumer's hands wait until it is killed.
topology: ../../topologies/three-datacenters.yaml

producers:
  - {name: shop, node: fra, to: "queue://orders", count: 300, every: 20ms, start: 1s}
consumers:
  - {name: hung, node: sfo, from: "queue://orders", prefetch: 10, stalls: [{at: 3s}], stop: 30s, abrupt: true}
  - {name: relief, node: fra, from: "queue://orders", start: 10s}

expect:
  - crossed: {from: nyc, to: fra, at_least: 10}
  - consumed: {by: relief, at_least: 190}
  - delivered: {within: 35s}
