# What the container image runs unless it is given a topology: one node, with one user.
nodes:
  local:
    listen: ["tcp://0.0.0.0:61616", "tcp://0.0.0.0:61613", "ws://0.0.0.0:61614"]
    admin: 0.0.0.0:8161
    store: {path: /var/lib/ferrymq/local}

users:
  - {name: "${FERRYMQ_USER:-admin}", password: "${FERRYMQ_PASSWORD}", groups: [admins]}
access:
  - {match: "queue://>", read: [admins], write: [admins], admin: [admins]}
  - {match: "topic://>", read: [admins], write: [admins], admin: [admins]}
