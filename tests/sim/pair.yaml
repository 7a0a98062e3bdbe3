# The topology of most of these scenarios. A small segment makes the journal roll over and compact.
defaults:
  store: {segment_size: 1MiB, sync: "${SYNC:-always}"}
nodes:
  a: {address: "a.example.com:7400"}
  b: {address: "b.example.com:7400"}
links:
  - between: [a, b]
