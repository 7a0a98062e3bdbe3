about: A large message crawls over a thin, lossy link. Small ones, and a new subscription, pass it on the way.
topology: ../pair.yaml
network: [{latency: 1s, bandwidth: 2Mbit, loss: 5%, mtu: 1280}]
limit: 4h
producers:
  - {name: big, node: a, to: "queue://big", count: 1, size: "${BIG:-512KiB}", start: 15s}
  - {name: small, node: a, to: "queue://small", count: 60, every: 1s, start: 20s}
  - {name: late, node: a, to: "queue://late", count: 1, start: 40s}
consumers:
  - {name: big-reader, node: b, from: "queue://big"}
  - {name: small-reader, node: b, from: "queue://small"}
  - {name: late-reader, node: b, from: "queue://late", start: 40s}
expect:
  - connections: {between: [a, b], at_most: 1}
  - consumed: {by: big-reader, at_least: 1}
  - latency: {of: small, at_most: 20s}
  - latency: {of: late, at_most: 20s}
