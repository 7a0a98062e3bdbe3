about: A subscriber stays connected through a cut of 20 seconds.
topology: ../pair.yaml
limit: 60s
producers: [{name: p, node: a, to: "topic://t", count: 30, every: 1s, start: 3s}]
consumers: [{name: c, node: b, from: "topic://t"}]
faults: [{at: 5s, for: 20s, cut: [a, b]}]
