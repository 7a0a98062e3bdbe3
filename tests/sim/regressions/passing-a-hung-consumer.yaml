about: Messages pass through a node whose own consumer hangs. That node must not draw the backlog while they stay there.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}, c: {address: "c:7400"}}
  links: [{between: [a, b]}, {between: [b, c]}]
producers: [{name: p, node: a, to: "queue://q", count: 600, size: 8KiB, window: 50, start: 2s}]
consumers:
  - {name: hung, node: b, from: "queue://q", prefetch: 2, stalls: [{at: 0s, for: 15s}]}
  - {name: far, node: c, from: "queue://q", prefetch: 1}
expect:
  - backlog: {node: b, at_most: 150}
  - consumed: {by: far, at_least: 598}
