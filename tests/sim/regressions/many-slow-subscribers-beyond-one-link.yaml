about: Four subscribers hang, each on its own node beyond one link. A fifth beyond that link waits for them only once.
mesh: |
  nodes:
    a: {address: "a:7400"}
    b: {address: "b:7400"}
    c: {address: "c:7400"}
    d: {address: "d:7400"}
    e: {address: "e:7400"}
    f: {address: "f:7400"}
  links: [{between: [a, b]}, {between: [b, c]}, {between: [b, d]}, {between: [b, e]}, {between: [b, f]}]
producers: [{name: p, node: a, to: "topic://t", count: 12, size: 16KiB, every: 100ms, start: 3s}]
consumers:
  - {name: sound, node: b, from: "topic://t"}
  - {name: hung-c, node: c, from: "topic://t", prefetch: 1, stalls: [{at: 0s, for: 10s}]}
  - {name: hung-d, node: d, from: "topic://t", prefetch: 1, stalls: [{at: 0s, for: 10s}]}
  - {name: hung-e, node: e, from: "topic://t", prefetch: 1, stalls: [{at: 0s, for: 10s}]}
  - {name: hung-f, node: f, from: "topic://t", prefetch: 1, stalls: [{at: 0s, for: 10s}]}
expect:
  - latency: {of: p, to: sound, at_most: 1500ms}
