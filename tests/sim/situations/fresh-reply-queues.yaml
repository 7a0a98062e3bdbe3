about: Each request has a new temporary destination, and is sent with no pause, two lossy hops from its responder.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}, c: {address: "c:7400"}}
  links: [{between: [a, b]}, {between: [b, c]}]
network: [{latency: 50ms, loss: 5%}]
producers:
  - {name: by-queue, node: a, to: "queue://ask", count: 150, window: 150, persistent: false, reply_to: queue, start: 5s}
  - {name: by-topic, node: a, to: "queue://ask", count: 150, window: 150, persistent: false, reply_to: topic, start: 5s}
consumers: [{name: responder, node: c, from: "queue://ask"}]
expect:
  - replies: {to: by-queue, at_least: 150}
  - replies: {to: by-topic, at_least: 150}
