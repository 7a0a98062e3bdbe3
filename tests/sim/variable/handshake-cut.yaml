about: The link is cut for a minute after so many packets of its handshake.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "queue://q", count: 10}]
consumers: [{name: c, node: b, from: "queue://q"}]
faults: [{at: 0s, for: 60s, cut: [a, b], after_packets: "${PACKETS}"}]
expect:
  - relinked: {within: 5s}
  - consumed: {by: c, at_least: 10}
  - delivered: {within: 6s}
