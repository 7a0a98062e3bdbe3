about: A full queue refuses its producer after the time-out. What was confirmed is kept, and nothing else is.
mesh: |
  nodes: {a: {}}
  destinations: [{match: "queue://q", store_limit: 32KiB, send_timeout: 500ms}]
producers: [{name: p, node: a, to: "queue://q", count: 12, size: 4KiB}]
consumers: [{name: c, node: a, from: "queue://q", start: 10s}]
expect:
  - refused: {of: p, at_least: 4, at_most: 4}
  - consumed: {by: c, at_least: 8, at_most: 8}
