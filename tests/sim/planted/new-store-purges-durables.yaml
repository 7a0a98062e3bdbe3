about: The node that a durable subscription's messages came from is wiped, when all of them are safe at its home.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "topic://t", count: 10, start: 4s}]
consumers: [{name: c, node: b, from: "topic://t", durable: true, stop: 1s}]
faults: [{at: 6s, for: 1s, wipe: a}]
