about: Messages with a day to live come for a durable subscriber that is away.
mesh: "nodes: {a: {}}"
producers: [{name: p, node: a, to: "topic://t", count: 10, lifetime: 24h, start: 2s}]
consumers: [{name: c, node: a, from: "topic://t", durable: true, stop: 1s}]
