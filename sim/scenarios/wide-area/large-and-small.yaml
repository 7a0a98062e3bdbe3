about: Small messages pass a huge one that fills their link. With the link to themselves they take 60 ms.
mesh: |
  nodes: {a: {address: "a.example.com:7400"}, b: {address: "b.example.com:7400"}}
  links: [{between: [a, b]}]
network: [{latency: 50ms, bandwidth: 100Mbit}]

producers:
  - {name: huge, node: a, to: "queue://images", count: 1, size: "${SIZE:-100MiB}", start: 2s}
  - {name: small, node: a, to: "queue://alerts", count: "${COUNT:-650}", every: 20ms, window: 16, start: 2s}
consumers:
  - {name: archive, node: b, from: "queue://images"}
  - {name: pager, node: b, from: "queue://alerts"}

expect:
  - latency: {of: small, at_most: 200ms}
  - latency: {of: huge, at_most: 15s}
