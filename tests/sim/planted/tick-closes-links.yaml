about: Nothing goes wrong for half a minute.
topology: ../pair.yaml
producers: [{name: p, node: a, to: "queue://q", count: 25, every: 1s}]
consumers: [{name: c, node: b, from: "queue://q"}]
