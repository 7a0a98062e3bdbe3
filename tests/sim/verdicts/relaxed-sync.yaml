about: A node that confirms before it syncs loses power four times, while messages come for a subscriber that is away.
mesh: |
  defaults: {store: {sync: 2s}}
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
  destinations: [{match: "topic://other", remove_after: 720h}]
producers: [{name: p, node: a, to: "topic://t", count: 200, every: 10ms, start: 3s}]
consumers: [{name: c, node: a, from: "topic://t", durable: true, stop: 1s}]
faults:
  - {at: 3400ms, for: 100ms, crash: a}
  - {at: 3800ms, for: 100ms, crash: a}
  - {at: 4200ms, for: 100ms, crash: a}
  - {at: 4600ms, for: 100ms, crash: a}
