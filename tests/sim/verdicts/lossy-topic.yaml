about: A topic's link loses most of its packets. Node c has no part in it.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}, c: {address: "c:7400", limits: {memory: 2MiB}}}
  links: [{between: [a, b]}, {between: [a, c]}]
network: [{between: [a, b], loss: 60%}]
producers:
  - {name: p, node: a, to: "topic://t", count: 100, size: 1KiB, every: 1s, start: 5s}
  - {name: idle, node: c, to: "queue://idle", count: 8, size: 1KiB, persistent: false}
consumers: [{name: c, node: b, from: "topic://t"}]
