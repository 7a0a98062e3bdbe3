about: What nobody selects fills a queue. Repeating jobs then wait for room, and are not stuck.
mesh: |
  nodes: {a: {}}
  destinations: [{match: "queue://q", store_limit: 16KiB}]
limit: 15s
producers:
  - {name: p, node: a, to: "queue://q", count: 4, size: 4KiB, properties: {color: [blue, red]}, schedule: {delay: 2s, period: 1s, repeat: 1}}
consumers: [{name: c, node: a, from: "queue://q", selector: "color = 'red'"}]
