about: Java clients lose their connections amid commits and acknowledgements, while the node still takes them for open.
mesh: |
  nodes: {a: {address: "a:7400"}, b: {address: "b:7400"}}
  links: [{between: [a, b]}]
producers:
  - {name: branches, node: a, to: "queue://q", count: 90, every: 30ms, protocol: failover, transaction: {size: 3, xa: true}}
  - {name: plain, node: a, to: "queue://r", count: 90, every: 30ms, window: 8, protocol: failover}
consumers:
  - {name: worker, node: b, from: "queue://q", protocol: openwire, transaction: {size: 2, xa: true}, result_to: "queue://r"}
  - {name: ranges, node: b, from: "queue://r", protocol: failover, batch: 4, prefetch: 3}
  - {name: puller, node: a, from: "queue://r", protocol: openwire, prefetch: 0, work: 50ms}
faults:
  - {at: 500ms, for: 1s, cut_clients: a}
  - {at: 900ms, for: 1s, cut_clients: b}
  - {at: 1525ms, for: 1s, cut_clients: a}
  - {at: 2100ms, for: 1s, cut_clients: b}
  - {at: 2700ms, for: 200ms, crash: a}
expect:
  - consumed: {by: worker, at_least: 90}
