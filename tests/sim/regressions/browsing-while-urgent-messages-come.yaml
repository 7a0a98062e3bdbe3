about: Urgent messages come while a browser is at work. They must not take the place of those that were waiting.
mesh: |
  nodes: {a: {}}
  destinations: [{match: "queue://q", prioritized: true}]
producers: [{name: p, node: a, to: "queue://q", count: 139, start: 1243ms, every: 32ms, priorities: [0, 9, 2]}]
consumers: [{name: browser, node: a, from: "queue://q", start: 5171ms, prefetch: 1, browse: true}]
