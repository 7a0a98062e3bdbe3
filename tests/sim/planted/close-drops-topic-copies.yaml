about: Copies wait on a for a slow subscriber on b, while the link to c, which has no part in them, breaks.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}, c: {address: "c:7400"}}
  links: [{between: [a, b]}, {between: [a, c]}]
producers: [{name: p, node: a, to: "topic://t", count: 60, size: 8KiB, every: 100ms, start: 3s, persistent: false}]
consumers: [{name: c, node: b, from: "topic://t", prefetch: 1, stalls: [{at: 0s, for: 7s}]}]
faults: [{at: 6s, for: 1s, stop: c}]
