about: What nobody selects fills a queue. The send that then waits for room is not stuck, though a consumer would take it.
mesh: |
  nodes: {a: {}}
  destinations: [{match: "queue://q", memory_limit: 16KiB}]
limit: 10s
producers:
  - {name: unwanted, node: a, to: "queue://q", count: 4, size: 4KiB, persistent: false}
  - {name: wanted, node: a, to: "queue://q", count: 1, persistent: false, properties: {color: [red]}, start: 1s}
consumers: [{name: c, node: a, from: "queue://q", selector: "color = 'red'"}]
