about: A durable subscriber holds one message for good. All the others expire, with no consumer asking for them.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "topic://t", count: 500, window: 100, lifetime: 1s, start: 3s}]
consumers:
  - {name: holder, node: b, from: "topic://t", durable: true, prefetch: 1, stalls: [{at: 0s}]}
  - {name: undertaker, node: b, from: "queue://ActiveMQ.DLQ", stop: 10s}
expect:
  - consumed: {by: undertaker, at_least: 499, at_most: 499}
