about: One requester hangs up again and again before its replies come. That costs no link, and the other no reply.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}, c: {address: "c:7400"}}
  links: [{between: [a, b]}, {between: [b, c]}]
network: [{latency: 50ms}]
producers:
  - {name: patient, node: a, to: "queue://ask", count: 200, every: 10ms, window: 50, persistent: false, reply_to: queue, start: 2s}
  - name: hasty
    node: a
    to: queue://ask
    count: 200
    every: 10ms
    window: 50
    persistent: false
    reply_to: queue
    start: 2s
    moves: [{at: 2400ms, to: a}, {at: 2800ms, to: a}, {at: 3200ms, to: a}, {at: 3600ms, to: a}, {at: 4100ms, to: a}]
consumers: [{name: responder, node: c, from: "queue://ask"}]
expect:
  - consumed: {by: responder, at_least: 400}
  - replies: {to: patient, at_least: 200}
  - replies: {to: hasty, at_most: 150}
  - connections: {between: [a, b], at_most: 1}
  - connections: {between: [b, c], at_most: 1}
