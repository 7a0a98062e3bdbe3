about: Confirmed messages wait at their origin when it loses power. They are lost if SYNC is `never`.
topology: ../pair.yaml
producers:
  - {name: p, node: a, to: "queue://q", count: 100, every: 10ms}
  - {name: bystander, node: b, to: "queue://other", count: 10}
consumers: [{name: c, node: b, from: "queue://q", start: 3s}]
faults:
  # A power cut may happen to keep all that was not synced, but hardly four times.
  - {at: 200ms, for: 100ms, crash: a}
  - {at: 500ms, for: 100ms, crash: a}
  - {at: 800ms, for: 100ms, crash: a}
  - {at: 1100ms, for: 100ms, crash: a}
  - {at: 2s, for: 1s, cut: [a, b]}
