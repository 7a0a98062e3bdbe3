about: >
  The cheap way from Amsterdam to Paris is cut. Once the link is given up, messages take the dear way through London.
  Those that were on the dead link are in doubt, and Frankfurt is asked about them the long way round.
topology: ../../topologies/ring.yaml

producers:
  - {name: shop, node: ams, to: "queue://orders", count: 500, every: 100ms}
consumers:
  - {name: billing, node: par, from: "queue://orders"}

faults:
  - {at: 10s, for: 30s, cut: [ams, fra]}

expect:
  - latency: {of: shop, at_most: 12s} # nothing waits for the heal
  - crossed: {from: ams, to: lon, at_least: 200, at_most: 400} # the dear link is used only while it is needed
  - consumed: {by: billing, at_least: 500}
