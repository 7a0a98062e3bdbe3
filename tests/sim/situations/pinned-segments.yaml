about: A few messages stay while many pass, so the journal compacts. Power cuts amid that lose none, and bring none back.
mesh: |
  nodes: {a: {store: {segment_size: 64KiB}}}
producers:
  - {name: keep, node: a, to: "queue://keep", count: 100, size: 1KiB, every: 200ms, resend: {by: header}}
  - {name: churn, node: a, to: "queue://churn", count: 400, size: 16KiB, every: 50ms}
consumers:
  - {name: churner, node: a, from: "queue://churn"}
  - {name: keeper, node: a, from: "queue://keep", start: 30s}
faults:
  - {at: 3s, for: 200ms, crash: a, after_disk_calls: 5}
  - {at: 7s, for: 200ms, crash: a, after_disk_calls: 9}
  - {at: 11s, for: 200ms, crash: a, after_disk_calls: 13}
  - {at: 15s, for: 200ms, crash: a, after_disk_calls: 17}
expect:
  - consumed: {by: keeper, at_least: 100, at_most: 100}
