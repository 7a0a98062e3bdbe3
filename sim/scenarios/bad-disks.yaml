about: >
  Each node on the path has trouble with its disk: power cuts amid writes, and a disk that crawls.
  Every confirmed order still arrives. Set the stores' sync to never in the topology to see the difference.
topology: ../../topologies/three-datacenters.yaml

producers:
  - {name: shop, node: fra, to: "queue://orders", count: 1000, every: 30ms, size: 2KiB, window: 10}
consumers:
  - {name: warehouse, node: sfo, from: "queue://orders", start: 8s}

faults:
  - {at: 5s, for: 2s, crash: fra, after_disk_calls: 2}
  - {at: 10s, for: 5s, slow_disk: {node: nyc, sync: 800ms}}
  - {at: 13s, for: 3s, crash: nyc, after_disk_calls: 1}
  - {at: 28s, for: 2s, crash: sfo, after_disk_calls: 3}

expect:
  - delivered: {within: 15s}
