# Two nodes that face a network: TLS, logins and access rules. See docs/tls.md and docs/access.md.
#
# `ferrymq check` and the simulator take it as it is. To run it, supply the files that it names.
mesh: secured
certs: ../certs/secured

defaults:
  listen: ["ssl://0.0.0.0:61617?wantClientAuth=true"]
  admin: https://0.0.0.0:8161
  audit: audit.log
  tls: {keystore: broker.ks, truststore: broker.ts, password: {file: secrets/stores}}

nodes:
  fra: {address: fra.example.com:7400}
  nyc: {address: nyc.example.com:7400}

links:
  - between: [fra, nyc]
    exclude: ["queue://wages.>"]

users:
  - {name: operator, password: {file: secrets/operator}, groups: [operators]}
  - {name: till, subject: "CN=till-7, O=Acme", groups: [sellers]}

# ActiveMQ's own files.
logins: {users_file: users.properties, groups_file: groups.properties}

access:
  - {match: "queue://orders.>", write: [sellers], read: [packers]}
  - {match: "queue://wages.>", write: [payroll], read: [payroll]}
  - {match: "queue://>", admin: [operators]}
  - {match: "topic://prices.>", write: [sellers], read: "*"}
