# Two shops and a lab round a hub. The spokes dial, so only the hub needs an open port.
#
#   east --- hub --- west
#             ^
#            lab
#
#   ferrymq up topologies/hub-and-spoke.yaml

mesh: hub-and-spoke
certs: ../certs/hub-and-spoke

defaults:
  limits: {memory: 128MiB, store: 10GiB}

nodes:
  hub:
    address: 127.0.0.1:7400
    listen: [tcp://127.0.0.1:61616, tcp://127.0.0.1:61613]
    admin: 127.0.0.1:8161
    store: {path: data/hub-and-spoke/hub}
  east:
    address: 127.0.0.1:7401
    listen: [tcp://127.0.0.1:61626]
    admin: 127.0.0.1:8162
    store: {path: data/hub-and-spoke/east}
  west:
    address: 127.0.0.1:7402
    listen: [tcp://127.0.0.1:61636]
    admin: 127.0.0.1:8163
    store: {path: data/hub-and-spoke/west}
  lab:
    address: 127.0.0.1:7403
    listen: [tcp://127.0.0.1:61646]
    admin: 127.0.0.1:8164
    store: {path: data/hub-and-spoke/lab}

links:
  - between: [east, hub]
  - between: [west, hub]
    exclude: ["topic://internal.>"]
  - from: lab # results leave the lab, and nothing enters it
    to: hub
    include: ["queue://results.>"]
    exclude: ["queue://results.private.>"]
