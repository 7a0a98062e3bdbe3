about: The consumer of one group hangs for good. The other groups on its node go on.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "queue://q", count: 400, size: 1KiB, groups: [one, two, three, four], start: 2s, window: 50}]
consumers:
  - {name: hung, node: b, from: "queue://q", prefetch: 1, stalls: [{at: 0s}]}
  - {name: sound, node: b, from: "queue://q"}
expect:
  - consumed: {by: sound, at_least: 300, at_most: 300}
