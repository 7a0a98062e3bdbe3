about: The dialler dies under load and is back at once. Its old connection's packets keep arriving for seconds.
topology: ../pair.yaml
network: [{duplicate: 30%}]
producers:
  - {name: there, node: a, to: "queue://there", count: 400, every: 10ms, window: 10}
  - {name: back, node: b, to: "queue://back", count: 400, every: 10ms, window: 10}
consumers:
  - {name: far, node: b, from: "queue://there"}
  - {name: near, node: a, from: "queue://back"}
faults: [{at: 2s, for: 5ms, kill: a}]
expect:
  - relinked: {within: 500ms}
  - connections: {between: [a, b], at_least: 2, at_most: 2}
  - delivered: {within: 2s}
