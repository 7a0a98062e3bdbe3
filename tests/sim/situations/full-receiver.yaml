about: The receiver's disk fills up with transfers in flight, and it loses power before there is room again.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "queue://q", count: 200, size: 32KiB, every: 20ms}]
consumers: [{name: c, node: b, from: "queue://q", prefetch: 1, stalls: [{at: 0s, for: 10s}]}]
faults:
  - {at: 200ms, for: 15s, full_disk: b}
  - {at: 7s, for: 1s, crash: b}
expect:
  - consumed: {by: c, at_least: 200}
  - delivered: {within: 15s}
