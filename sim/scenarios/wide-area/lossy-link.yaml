about: One persistent queue fills half of a link of 100 Mbit/s and 100 ms that loses one packet in a hundred each way.
mesh: |
  nodes: {a: {address: "a.example.com:7400"}, b: {address: "b.example.com:7400"}}
  links: [{between: [a, b]}]
network: [{latency: 50ms, bandwidth: 100Mbit, loss: 1%}]

producers:
  - {name: feed, node: a, to: "queue://feed", count: "${COUNT:-200000}", size: "${SIZE:-1KiB}", window: 256, start: 1s}
consumers:
  - {name: reader, node: b, from: "queue://feed", prefetch: 1000}

expect:
  - throughput: {of: feed, at_least: 50Mbit}
