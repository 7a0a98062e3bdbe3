#!/bin/sh
# Prints a scenario in which a mesh of NODES nodes is cut in half and healed.
# Each node is linked to the next, and to the one that is the square root of NODES further on.
set -eu
nodes=${1:-}
case $nodes in '' | 0* | *[!0-9]* | [1-4])
  echo "usage: $0 NODES (5 or more)" >&2
  exit 2
  ;;
esac

awk -v n="$nodes" 'BEGIN {
  half = int(n / 2)
  print "about: A mesh of " n " nodes is cut in half for 20 seconds, under traffic that crosses the cut."
  print "mesh: |\n  defaults: {store: {segment_size: 1MiB}}\n  nodes:"
  for (i = 0; i < n; i++) print "    n" i ": {address: \"n" i ":7400\"}"
  print "  links:"
  for (i = 0; i < n; i++) {
    print "    - between: [n" i ", n" (i + 1) % n "]"
    print "    - between: [n" i ", n" (i + int(sqrt(n))) % n "]"
  }
  print "producers:"
  print "  - {name: shop, node: n0, to: \"queue://orders\", count: 300, every: 100ms, start: 5s}"
  print "  - {name: prices, node: n" n - 1 ", to: \"topic://prices\", count: 60, every: 500ms, start: 5s}"
  print "consumers:"
  print "  - {name: billing, node: n" half + 1 ", from: \"queue://orders\", start: 5s}"
  print "  - {name: board, node: n1, from: \"topic://prices\"}"
  side = "n0"
  for (i = 1; i < half; i++) side = side ", n" i
  print "faults:\n  - {at: 10s, for: 20s, partition: [" side "]}"
  print "expect:\n  - relinked: {within: 5s}\n  - delivered: {within: 15s}"
}'
