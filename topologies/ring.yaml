# Four nodes in a ring: no single node or link can split it. The dear link is a standby for the others.
#
#   ams --- fra
#    :       |
#   lon --- par
#
#   ferrymq up topologies/ring.yaml

mesh: ring
certs: ../certs/ring

nodes:
  ams:
    address: 127.0.0.1:7400
    listen: [tcp://127.0.0.1:61616, tcp://127.0.0.1:61613]
    admin: 127.0.0.1:8161
    store: {path: data/ring/ams}
  fra:
    address: 127.0.0.1:7401
    listen: [tcp://127.0.0.1:61626]
    admin: 127.0.0.1:8162
    store: {path: data/ring/fra}
  par:
    address: 127.0.0.1:7402
    listen: [tcp://127.0.0.1:61636]
    admin: 127.0.0.1:8163
    store: {path: data/ring/par}
  lon:
    address: 127.0.0.1:7403
    listen: [tcp://127.0.0.1:61646]
    admin: 127.0.0.1:8164
    store: {path: data/ring/lon}

links:
  - between: [ams, fra]
  - between: [fra, par]
  - between: [par, lon]
  - between: [lon, ams]
    cost: 10
