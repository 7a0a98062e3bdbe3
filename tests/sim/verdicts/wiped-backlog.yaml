about: A hundred confirmed messages wait on a node that is wiped. One more comes later.
mesh: "nodes: {a: {}}"
producers:
  - {name: before, node: a, to: "queue://q", count: 100, window: 10}
  - {name: after, node: a, to: "queue://q", count: 1, start: 6s}
consumers: [{name: c, node: a, from: "queue://q", start: 6s}]
faults: [{at: 3s, for: 1s, wipe: a}]
