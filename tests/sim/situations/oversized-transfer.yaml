about: The third of five messages is over the receiver's `message_size`. It is dead-lettered, and holds up no other.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400", limits: {message_size: 4KiB}}}
  links: [{between: [a, b]}]
producers:
  - {name: first, node: a, to: "queue://q", count: 2}
  - {name: large, node: a, to: "queue://q", count: 1, size: 8KiB, start: 500ms}
  - {name: last, node: a, to: "queue://q", count: 2, start: 1s}
consumers: [{name: c, node: b, from: "queue://q", start: 2s}]
expect:
  - consumed: {by: c, at_least: 4, at_most: 4}
  - dead_lettered: {at_least: 1, at_most: 1}
  - delivered: {within: 4s}
