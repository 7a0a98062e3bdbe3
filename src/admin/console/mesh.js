// The map of the mesh, and its nodes and links as tables.

import { Recorder, get } from "./api.js";
import { card, count, counted, make, size, table, update } from "./dom.js";

/** @typedef {import("./api.js").Row} Row */
/** @typedef {{x: number, y: number}} Point */

const [WIDTH, HEIGHT, MARGIN] = [1100, 360, 60];
/** A larger mesh has no room for figures on its links. */
const MOST_LABELLED_LINKS = 16;

const sent = new Recorder();

/** @type {(nodes: Row[]) => Row[]} One entry for each pair of nodes, from whichever ends have answered. */
function linksOf(nodes) {
  const links = new Map();
  for (const { node, links: own = [] } of nodes) {
    for (const link of own) {
      const [one, other] = [node, link.peer].sort();
      const [forth, back] = node === one ? [link.sends, link.receives] : [link.receives, link.sends];
      const known = links.get(`${one} ${other}`);
      const up = link.state === "up" && (known?.up ?? true);
      links.set(`${one} ${other}`, { one, other, forth, back, up, roundTrip: link.round_trip_ms, inDoubt: link.in_doubt + (known?.inDoubt ?? 0) });
    }
  }
  return [...links.values()];
}

/** @type {(broker: Row) => string} A broker may have the name of a node. */
const labelOf = (broker) => `${broker.name} (ActiveMQ)`;

/** @type {(nodes: Row[]) => Row[]} One entry for each node and broker that are linked, by one bridge or several. */
function brokerLinksOf(nodes) {
  const links = new Map();
  for (const { node, brokers = [] } of nodes) {
    for (const broker of brokers) {
      const [other, up] = [labelOf(broker), broker.state === "up"];
      const link = links.get(`${node} ${other}`) ?? { one: node, other, name: broker.name, up, inDoubt: 0, sent: 0, received: 0 };
      const counts = { sent: link.sent + broker.sent, received: link.received + broker.received };
      links.set(`${node} ${other}`, { ...link, ...counts, forth: link.forth || broker.sends, back: link.back || broker.receives, up: link.up && up });
    }
  }
  return [...links.values()];
}

/**
 * Starts from a circle, and moves nodes until their distances are in proportion to the hops between them.
 * @type {(names: string[], links: Row[]) => Map<string, Point>}
 */
function layOut(names, links) {
  const hops = names.map((start) => {
    const reached = new Map([[start, 0]]);
    for (const [node, distance] of reached) {
      const next = links.flatMap(({ one, other }) => (one === node ? [other] : other === node ? [one] : []));
      next.filter((name) => !reached.has(name)).forEach((name) => reached.set(name, distance + 1));
    }
    return names.map((name) => reached.get(name) ?? 2);
  });
  const points = names.map((_, index) => {
    const angle = Math.PI + (2 * Math.PI * index) / names.length;
    return { x: Math.cos(angle), y: 0.5 * Math.sin(angle) };
  });
  for (let round = 0; round < 60; round++) {
    points.forEach((point, index) => {
      points.forEach((other, at) => {
        const [dx, dy, wanted] = [other.x - point.x, other.y - point.y, hops[index][at]];
        const distance = Math.hypot(dx, dy) || 1e-3;
        const pull = wanted && (0.25 * (distance - wanted)) / distance / wanted ** 2;
        [point.x, point.y] = [point.x + dx * pull, point.y + dy * pull];
      });
    });
  }
  // Turned so that its longest extent lies across the page.
  const mean = (/** @type {(point: Point) => number} */ of) => points.reduce((sum, point) => sum + of(point), 0) / points.length;
  const [cx, cy] = [mean((point) => point.x), mean((point) => point.y)];
  const turn = Math.atan2(2 * mean(({ x, y }) => (x - cx) * (y - cy)), mean(({ x, y }) => (x - cx) ** 2 - (y - cy) ** 2)) / 2;
  const turned = points.map(({ x, y }) => [x * Math.cos(turn) + y * Math.sin(turn), y * Math.cos(turn) - x * Math.sin(turn)]);
  const [xs, ys] = [WIDTH, HEIGHT].map((room, axis) => {
    const values = turned.map((point) => point[axis]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    const scale = Math.min((room - 2 * MARGIN) / (most - least || 1), 420);
    return values.map((value) => Math.round(room / 2 + (value - (least + most) / 2) * scale));
  });
  return new Map(names.map((name, index) => [name, { x: xs[index], y: ys[index] }]));
}

/** @type {(from: string, to: string) => string} */
const rate = (from, to) => `${count(sent.rate(`${from} ${to}`))}/s`;

/** @type {(link: Row) => string} */
const roundTrip = (link) => (link.up && link.roundTrip !== undefined ? `${link.roundTrip.toFixed(1)} ms` : "");

/** @type {(link: Row, places: Map<string, Point>, labelled: boolean) => Element} */
function drawLink(link, places, labelled) {
  const [a, b] = [link.one, link.other].map((name) => /** @type {Point} */ (places.get(name)));
  const [x, y] = [(a.x + b.x) / 2, (a.y + b.y) / 2];
  const rates = [link.forth && `to ${link.other} ${rate(link.one, link.other)}`, link.back && `to ${link.one} ${rate(link.other, link.one)}`];
  const labels = [
    make("text", { x, y: y - 9 }, link.up ? roundTrip(link) : "down"),
    link.up && make("text", { x, y: y + 19, class: "muted" }, rates.filter(Boolean).join(" · ")),
  ];
  const along = { transform: `rotate(${Math.round((Math.atan((b.y - a.y) / (b.x - a.x)) * 180) / Math.PI) || 0} ${x} ${y})` };
  return make("g", {}, make("line", { x1: a.x, y1: a.y, x2: b.x, y2: b.y, class: link.up ? "up" : "down" }), labelled && make("g", along, labels));
}

/** @type {(node: Row) => [string, string]} Its style, and its words. */
const stateOf = (node) => (!node.reachable ? ["lost", "out of reach"] : node.draining ? ["draining", "draining"] : ["", "up"]);

/** @type {(nodes: Row[], links: Row[], places: Map<string, Point>) => Element} */
function drawMap(nodes, links, places) {
  const radius = nodes.length > 12 ? 14 : 32;
  const drawNode = (/** @type {Row} */ node) => {
    const { x, y } = /** @type {Point} */ (places.get(node.label ?? node.node));
    const [style, state] = stateOf(node);
    const caption = node.label ? "ActiveMQ" : style || node.messages === undefined ? state : counted(node.messages, "message");
    return make(
      "g",
      { class: style },
      make("circle", { cx: x, cy: y, r: radius }),
      make("text", { x, y: y + 5, class: "name" }, node.node),
      nodes.length <= 12 && make("text", { x, y: y + radius + 18, class: "muted" }, caption),
    );
  };
  const ys = [...places.values()].map((place) => place.y);
  const [top, bottom] = [Math.min(...ys) - MARGIN, Math.max(...ys) + MARGIN];
  const frame = { class: "map", viewBox: `0 ${top} ${WIDTH} ${bottom - top}`, role: "img", "aria-label": "The mesh; the tables below say the same" };
  return make("svg", frame, links.map((link) => drawLink(link, places, links.length <= MOST_LABELLED_LINKS)), nodes.map(drawNode));
}

/** @type {(key: string) => (node: Row) => string} */
const usage = (key) => (node) => node.usage && `${size(node.usage[key])} of ${size(node.limits[key])}`;

/** @type {import("./dom.js").Column[]} */
const NODE_COLUMNS = [
  ["Node", (node) => node.node],
  ["State", (node) => make("span", { class: { lost: "bad", draining: "warn" }[stateOf(node)[0]] ?? "good" }, stateOf(node)[1])],
  ["Topology file", (node) => node.reachable && (node.topology_differs ? make("span", { class: "warn" }, "differs") : "same")],
  ["Version", (node) => node.version],
  ["Connections", (node) => count(node.connections), "number"],
  ["Messages", (node) => count(node.messages), "number"],
  ["Memory", usage("memory"), "number"],
  ["Store", usage("store"), "number"],
];

/** @type {import("./dom.js").Column[]} */
const LINK_COLUMNS = [
  ["Link", (link) => `${link.one} ${link.forth && link.back ? "↔" : link.forth ? "→" : "←"} ${link.other}`],
  ["State", (link) => make("span", { class: link.up ? "good" : "bad" }, link.up ? "up" : "down")],
  ["Round trip", roundTrip, "number"],
  ["Messages →", (link) => link.forth && rate(link.one, link.other), "number"],
  ["Messages ←", (link) => link.back && rate(link.other, link.one), "number"],
  ["In doubt", (link) => count(link.inDoubt), "number"],
];

/** @type {Record<string, string>} */
const REPLICA_STYLES = { leader: "good", follower: "good", joining: "warn" };

/** @type {import("./dom.js").Column[]} */
const REPLICA_COLUMNS = [
  ["Replica", (row) => `${row.node}/${row.replica}${row.witness ? " (witness)" : ""}`],
  ["State", (row) => make("span", { class: REPLICA_STYLES[row.state] ?? "bad" }, row.state)],
  ["Batches behind", (row) => row.behind !== null && count(row.behind), "number"],
  ["Note", (row) => row.reason],
];

/** @type {() => import("./dom.js").Page} */
export function meshPage() {
  const [map, nodeTable, linkTable, replicaTable] = [make("div"), make("div"), make("div"), make("div")];
  const replicaCard = card("Replicas", replicaTable);
  replicaCard.setAttribute("hidden", "");
  const showReplicas = (/** @type {Row[]} */ rows) => {
    replicaCard.toggleAttribute("hidden", !rows.length);
    update(replicaTable, table(REPLICA_COLUMNS, rows, ""));
  };
  let [shape, places] = ["", new Map()];
  const refresh = async () => {
    const { asked, rows: nodes } = await get("nodes").catch(async (/** @type {Error} */ error) => {
      // Without a leader, a replica can still say for whom it waits.
      showReplicas((await get("replicas")).rows);
      throw error;
    });
    showReplicas(nodes.flatMap((/** @type {Row} */ { node, replicas = [] }) => replicas.map((/** @type {Row} */ row) => ({ node, ...row }))));
    const bridges = brokerLinksOf(nodes);
    const brokers = [...new Map(bridges.map(({ other, name }) => [other, name]))].map(([label, node]) => ({
      label,
      node,
      reachable: bridges.some((link) => link.other === label && link.up),
    }));
    sent.sample([
      ...nodes.flatMap((/** @type {Row} */ node) => (node.links ?? []).map((/** @type {Row} */ link) => [`${node.node} ${link.peer}`, link.sent])),
      ...bridges.flatMap((link) => [[`${link.one} ${link.other}`, link.sent], [`${link.other} ${link.one}`, link.received]]),
    ]);
    const names = [...nodes.map((/** @type {Row} */ node) => node.node), ...brokers.map((broker) => broker.label)];
    const links = [...linksOf(nodes).filter((link) => names.includes(link.one) && names.includes(link.other)), ...bridges];
    const now = JSON.stringify([names, links.map((link) => [link.one, link.other])]);
    if (now !== shape) [shape, places] = [now, layOut(names, links)];
    update(map, make("p", { class: "muted" }, `As seen from ${asked}`), drawMap([...nodes, ...brokers], links, places));
    update(nodeTable, table(NODE_COLUMNS, nodes, "No nodes."));
    update(linkTable, table(LINK_COLUMNS, links, "This node has no links."));
  };
  return { element: [make("h1", {}, "Mesh"), card("Map", map), card("Nodes", nodeTable), replicaCard, card("Links", linkTable)], refresh };
}
