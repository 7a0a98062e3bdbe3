about: The node that is dialled dies after so many packets of the handshake.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "queue://q", count: 10}]
consumers: [{name: c, node: b, from: "queue://q"}]
faults: [{at: 0s, for: 3s, kill: b, after_packets: "${PACKETS}"}]
expect:
  - relinked: {within: 5s}
  - consumed: {by: c, at_least: 10}
  - delivered: {within: 6s}
