about: The consumer of one group hangs for good. Its messages lie among those of the other groups.
mesh: "nodes: {a: {}}"
limit: 30s
producers: [{name: p, node: a, to: "queue://q", count: 40, groups: [one, two, three, four], start: 1s}]
consumers:
  - {name: hung, node: a, from: "queue://q", prefetch: 1, stalls: [{at: 0s}]}
  - {name: sound, node: a, from: "queue://q"}
