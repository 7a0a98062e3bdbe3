about: Non-persistent messages wait on a, for no consumer, while its neighbour restarts.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "queue://q", count: 10, persistent: false, start: 2s}]
faults: [{at: 4s, for: 1s, stop: b}]
