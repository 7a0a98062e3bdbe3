about: A site that may only send, and one behind a filter, use the name of a durable subscription that has a backlog.
mesh: |
  nodes: {hub: {address: "hub:7400"}, shop: {address: "shop:7400"}, lab: {address: "lab:7400"}}
  links: [{from: shop, to: hub}, {between: [hub, lab], exclude: ["topic://>"]}]
producers:
  - {name: news, node: hub, to: "topic://t", count: 20, every: 200ms, start: 2s}
consumers:
  - {name: reader, node: hub, from: "topic://t", durable: true, stop: 1s}
faults:
  - {at: 3s, for: 1s, namesake: {of: reader, node: shop, by: unsubscribe}}
  - {at: 5s, for: 1s, namesake: {of: reader, node: lab, by: subscribe}}
