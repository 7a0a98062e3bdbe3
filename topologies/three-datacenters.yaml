# Three data centers in a chain, all on this machine. A message from fra to sfo crosses nyc.
#
#   fra --- nyc --- sfo
#
# To spread it over real machines, change each `address`, and run `ferrymq run FILE --node NAME` on each.
#
#   ferrymq up topologies/three-datacenters.yaml

mesh: three-datacenters
certs: ../certs/three-datacenters

nodes:
  fra:
    address: 127.0.0.1:7400
    listen: [tcp://127.0.0.1:61616, tcp://127.0.0.1:61613]
    admin: 127.0.0.1:8161
    store: {path: data/three-datacenters/fra}
  nyc:
    address: 127.0.0.1:7401
    listen: [tcp://127.0.0.1:61626]
    admin: 127.0.0.1:8162
    store: {path: data/three-datacenters/nyc}
  sfo:
    address: 127.0.0.1:7402
    listen: [tcp://127.0.0.1:61636]
    admin: 127.0.0.1:8163
    store: {path: data/three-datacenters/sfo}

links:
  - between: [fra, nyc]
  - between: [nyc, sfo]
