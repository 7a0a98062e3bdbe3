# One broker on ActiveMQ's ports, with limits and a rule to start from.
#
#   ferrymq run topologies/single-node.yaml

mesh: single-node

nodes:
  broker:
    listen:
      - tcp://127.0.0.1:61616
      - tcp://127.0.0.1:61613
    admin: 127.0.0.1:8161
    store:
      path: data/single-node/broker
      sync: always # a confirmed persistent message is on disk
    limits:
      memory: ${FERRYMQ_MEMORY:-256MiB}
      store: 10GiB

destinations:
  - match: "queue://orders.>"
    memory_limit: 64MiB
    redelivery: {max: 3, delay: 500ms, backoff: 2}
    dead_letter: "queue://dead.orders"
