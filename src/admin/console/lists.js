// The pages that list destinations and clients.

import { Recorder, get } from "./api.js";
import { card, chart, count, destinationLink, field, gaps, make, size, table, update } from "./dom.js";

/** @typedef {import("./api.js").Row} Row */

const ROWS_A_NODE = 200;

/** Shared with a destination's own page, so that its chart starts with what the list has seen. */
export const depths = new Recorder();
const deliveries = new Recorder();

/** @type {(rows: Row[]) => Row[]} One row for each name, summed over the nodes, the deepest first. */
function summed(rows) {
  const sums = new Map();
  for (const row of rows) {
    const sum = sums.get(row.name) ?? { name: row.name, depth: 0, bytes: 0, consumers: 0, delivered: 0, places: [] };
    for (const key of ["depth", "bytes", "consumers", "delivered"]) sum[key] += row[key];
    if (row.depth) sum.places.push(row.node);
    sums.set(row.name, sum);
  }
  return [...sums.values()].sort((one, other) => other.depth - one.depth || one.name.localeCompare(other.name));
}

/** @type {import("./dom.js").Column[]} */
const DESTINATION_COLUMNS = [
  ["Destination", (row) => destinationLink(row.name)],
  ["Depth", (row) => count(row.depth), "number"],
  ["Lately", (row) => chart(depths.values(row.name))],
  ["Held on", (row) => row.places.join(", ")],
  ["Size", (row) => size(row.bytes), "number"],
  ["Consumers", (row) => count(row.consumers), "number"],
  ["Delivered", (row) => `${count(deliveries.rate(row.name))}/s`, "number"],
];

/** @type {() => import("./dom.js").Page} */
export function destinationsPage() {
  const [list, input] = [make("div"), make("input", { type: "search", placeholder: "queue://orders.>" })];
  let match = "";
  const refresh = async () => {
    const answer = await get("destinations", { match, limit: ROWS_A_NODE });
    const rows = summed(answer.rows).filter((row) => match || !row.name.startsWith("topic://ActiveMQ.Advisory."));
    depths.sample(rows.map((row) => [row.name, row.depth]));
    deliveries.sample(rows.map((row) => [row.name, row.delivered]));
    update(list, table(DESTINATION_COLUMNS, rows, "No destinations. One is made when a client first uses it."), ...gaps(answer));
  };
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    match = input.value.trim();
    refresh().catch((/** @type {Error} */ error) => update(list, make("p", { class: "bad" }, error.message)));
  };
  const form = make("form", { submit }, field("Name or pattern", input), make("button", {}, "Filter"));
  return { element: [make("h1", {}, "Destinations"), make("section", {}, form, list)], refresh };
}

/** @type {[title: string, route: string, columns: import("./dom.js").Column[]][]} */
const CLIENT_LISTS = [
  ["Consumers", "consumers", [
    ["Node", (row) => row.node],
    ["Destinations", (row) => make("div", {}, row.destinations.map((/** @type {string} */ name) => make("div", {}, destinationLink(name))))],
    ["Selector", (row) => row.selector],
    ["Connection", (row) => row.connection],
    ["Unacknowledged", (row) => `${count(row.unacknowledged)} of ${count(row.prefetch)}`, "number"],
  ]],
  ["Durable subscriptions", "subscriptions", [
    ["Home", (row) => row.node],
    ["Client id", (row) => row.client_id],
    ["Name", (row) => make("a", { href: `#/destination/${encodeURIComponent(row.destination)}` }, row.name)],
    ["Topic", (row) => row.topic],
    ["Subscriber", (row) => (row.connected ? "connected" : "away")],
    ["Depth", (row) => count(row.depth), "number"],
  ]],
  ["Connections", "connections", [
    ["Node", (row) => row.node],
    ["Connection", (row) => row.id],
    ["Client id", (row) => row.client_id],
    ["User", (row) => row.user],
    ["From", (row) => row.address],
    ["Consumers", (row) => count(row.consumers), "number"],
    ["Blocked sends", (row) => count(row.blocked), "number"],
  ]],
];

/** @type {() => import("./dom.js").Page} */
export function clientsPage() {
  const lists = CLIENT_LISTS.map(() => make("div"));
  const refresh = async () => {
    const answers = await Promise.all(CLIENT_LISTS.map(([, route]) => get(route, { limit: ROWS_A_NODE })));
    answers.forEach((answer, index) => update(lists[index], table(CLIENT_LISTS[index][2], answer.rows, "None."), ...gaps(answer)));
  };
  return { element: [make("h1", {}, "Clients"), ...CLIENT_LISTS.map(([title], index) => card(title, lists[index]))], refresh };
}
