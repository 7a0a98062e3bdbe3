about: >
  Ten minutes in which little happens. The links stay up on their keep-alives, and the report shows what an idle
  mesh costs in bytes.
topology: ../../topologies/three-datacenters.yaml

producers:
  - {name: sensor, node: fra, to: "queue://readings", count: 120, every: 5s, start: 1s}
consumers:
  - {name: logger, node: sfo, from: "queue://readings"}

expect:
  - connections: {between: [fra, nyc], at_most: 1}
  - connections: {between: [nyc, sfo], at_most: 1}
  - latency: {of: sensor, at_most: 250ms}
