about: One persistent queue fills a link of 100 Mbit/s whose round trip is 100 ms, counting only its bodies.
mesh: |
  nodes: {a: {address: "a.example.com:7400"}, b: {address: "b.example.com:7400"}}
  links: [{between: [a, b]}]
network: [{latency: 50ms, bandwidth: 100Mbit}]

producers:
  - {name: feed, node: a, to: "queue://feed", count: "${COUNT:-200000}", size: "${SIZE:-1KiB}", window: 256, start: 1s}
consumers:
  - {name: reader, node: b, from: "queue://feed", prefetch: 1000}

expect:
  - throughput: {of: feed, at_least: 80Mbit}
