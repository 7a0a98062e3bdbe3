about: Breaks the rule "G6, isolation".
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}, c: {address: "c:7400", limits: {memory: 2MiB}}}
  links: [{between: [a, b]}, {between: [a, c]}]
seed: 6
network:
- {between: [a, b], loss: 60%}
producers:
- {name: p, node: a, to: topic://t, count: 40, start: 5s, every: 1s, size: 1KiB, window: 1}
- {name: idle, node: c, to: queue://idle, count: 8, size: 1KiB, persistent: false, window: 1}
consumers:
- {name: c, node: b, from: topic://t, prefetch: 100}
