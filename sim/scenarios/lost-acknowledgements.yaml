about: >
  New York still hears Frankfurt, but its answers are lost. Frankfurt cannot know which messages arrived. After the
  heal it asks, and sends again only those that did not, so the consumer sees none twice.
topology: ../../topologies/three-datacenters.yaml

network:
  - {latency: 40ms, duplicate: 5%, reorder: 2%}

producers:
  - {name: shop, node: fra, to: "queue://orders", count: 500, every: 20ms, window: 10}
consumers:
  - {name: billing, node: nyc, from: "queue://orders"}

faults:
  - {at: 5s, for: 20s, cut_one_way: [nyc, fra]}

expect:
  - connections: {between: [fra, nyc], at_least: 2}
  - consumed: {by: billing, at_least: 500}
  - delivered: {within: 15s}
