about: A worker's node dies amid its transactions, three times. Each order still has exactly one result.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "queue://q", count: 60}]
consumers:
  - {name: worker, node: b, from: "queue://q", work: 100ms, transaction: {size: 3, abort_every: 4}, result_to: "queue://r"}
  - {name: reader, node: a, from: "queue://r"}
faults:
  - {at: 1s, for: 500ms, kill: b}
  - {at: 3s, for: 1s, crash: b, after_disk_calls: 2}
  - {at: 6s, for: 1s, crash: b, after_disk_calls: 1}
expect:
  - consumed: {by: reader, at_least: 60, at_most: 60}
