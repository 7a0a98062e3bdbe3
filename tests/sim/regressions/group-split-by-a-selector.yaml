about: What a group's hung owner selects waits for it, and rightly comes after the rest of the group.
topology: ../../../topologies/three-datacenters.yaml
seed: 2292
limit: 189s
producers:
- {name: p3, node: fra, to: queue://sim.b, count: 56, start: 1474ms, every: 111ms, size: 100B, window: 1, properties: {color: [red, green, blue], weight: ["1", "2", "3", "4", "5"]}, groups: [g1, g2, g3, g4, g5, g6, g7]}
consumers:
- {name: c3, node: sfo, from: queue://sim.b, prefetch: 10, selector: color LIKE 'gr%' OR color IS NULL}
- {name: c4, node: sfo, from: queue://sim.b, prefetch: 10, stalls: [{at: 1867ms}], moves: [{at: 7803ms, to: fra}, {at: 1130ms, to: fra}], selector: "color IN ('red', 'blue') AND weight BETWEEN 2 AND 4"}
- {name: c5, node: fra, from: queue://sim.b, start: 2372ms, prefetch: 1}
