about: The subscriber's node takes and delivers copies, and dies before its acknowledgements get through.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "topic://t", count: 40, every: 50ms, start: 2s}]
consumers: [{name: c, node: b, from: "topic://t"}]
faults: [{at: 3s, for: 1s, cut_one_way: [b, a]}, {at: 3900ms, for: 500ms, kill: b}]
