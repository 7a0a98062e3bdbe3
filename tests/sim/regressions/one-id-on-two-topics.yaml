about: One durable subscription draws two topics. Messages with the same id on each are no resends of one another.
mesh: 'nodes: {a: {}}'
producers:
  - {name: by-header, node: a, to: "topic://t.one", also: ["topic://t.other"], count: 3, start: 2s, resend: {by: header}}
  - {name: by-id, node: a, to: "topic://t.one", also: ["topic://t.other"], count: 3, start: 2s, resend: {by: id}}
consumers: [{name: c, node: a, from: "topic://t.*", durable: true}]
expect:
  - consumed: {by: c, at_least: 12}
