about: Producers fail over and send their last messages again. Both copies come to one consumer, who gets one.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}, c: {address: "c:7400"}}
  links: [{between: [a, b]}, {between: [b, c]}]
producers:
  - {name: by-id, node: a, to: "queue://q", count: 50, every: 50ms, resend: {by: id, overlap: 10}, moves: [{at: 1s, to: c}]}
  - {name: by-header, node: c, to: "queue://q", count: 50, every: 50ms, resend: {by: header, overlap: 10}, moves: [{at: 1s, to: a}]}
consumers: [{name: c, node: b, from: "queue://q"}]
expect:
  - crossed: {from: a, to: b, at_least: 55}
  - consumed: {by: c, at_least: 100, at_most: 100}
