about: The journal must open after a crash in which the zeros that it wrote ahead reach past what recovery reads at once.
mesh: |
  nodes: {a: {store: {segment_size: 4MiB}}}
producers:
  - {name: kept, node: a, to: "queue://kept", count: 18, start: 215ms, every: 358ms, size: 48KiB}
  - {name: passing, node: a, to: "queue://passing", count: 7, start: 855ms, every: 701ms, size: 48KiB}
consumers: [{name: c, node: a, from: "queue://passing"}]
faults: [{at: 4390ms, for: 774ms, kill: a}]
