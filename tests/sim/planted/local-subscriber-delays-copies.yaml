about: A topic has a slow subscriber beside its producer, and a prompt one beyond a link.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "topic://t", count: 30, every: 200ms, start: 3s}]
consumers:
  - {name: near, node: a, from: "topic://t", work: 20ms}
  - {name: far, node: b, from: "topic://t"}
