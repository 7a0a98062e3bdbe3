// One destination: why its messages do not move, its depth, and the messages themselves.

import { Recorder, get, postToEnd } from "./api.js";
import { age, card, chart, confirm, count, counted, field, gaps, make, reporting, size, table, update } from "./dom.js";
import { depths } from "./lists.js";

/** @typedef {import("./api.js").Row} Row */

const PREVIEW_CHARACTERS = 80;
const HEADERS = ["id", "persistent", "priority", "deliveries", "correlation_id", "reply_to", "type", "group", "original_destination"];

/** @type {import("./dom.js").Column[]} */
const HOLDING_COLUMNS = [
  ["Node", (row) => row.node],
  ["In", (row) => row.destination],
  ["Depth", (row) => count(row.depth), "number"],
  ["Waiting", (row) => count(row.waiting), "number"],
  ["Oldest", (row) => row.oldest_seconds !== null && age(row.oldest_seconds), "number"],
];

/** @type {(explanation: Row) => import("./dom.js").Child[]} */
function describe(explanation) {
  const { holdings, consumers, routes, reasons } = explanation;
  const wanted = consumers.map((/** @type {Row} */ it) => (it.selector ? `${it.node} (${it.selector})` : it.node));
  return [
    make("ul", { class: "warn" }, reasons.map((/** @type {Row} */ reason) => make("li", {}, `${reason.node}: ${reason.text}.`))),
    make("p", { class: "good" }, !reasons.length && holdings.length > 0 && "Nothing holds its messages up."),
    make("p", {}, wanted.length ? `Consumers on ${wanted.join(", ")}.` : !reasons.length && "No consumer."),
    make("p", {}, routes.length > 0 && `Routes: ${routes.map((/** @type {string[]} */ route) => route.join(" → ")).join("; ")}`),
    table(HOLDING_COLUMNS, holdings, "No node holds a message of it."),
    ...gaps(explanation),
  ];
}

/** @type {(message: Row) => Element} */
function details(message) {
  const headers = HEADERS.map((name) => [name.replace("_", " "), message[name]]).filter(([, value]) => value !== null);
  const pairs = [...headers, ...Object.entries(message.properties)];
  return make(
    "details",
    {},
    make("summary", {}, message.base64 ? "(binary)" : message.body.slice(0, PREVIEW_CHARACTERS) || "(empty)"),
    make("dl", {}, pairs.flatMap(([name, value]) => [make("dt", {}, name), make("dd", {}, String(value))])),
    make("pre", { tabindex: 0 }, message.body),
  );
}

/** @type {(destination: string) => {element: Element, load: () => Promise<string>}} */
function browser(destination) {
  const selector = make("input", { placeholder: "region = 'eu'" });
  const [list, outcome] = [make("div"), make("div", { role: "status" })];
  const retryAll = make("button", { type: "button", hidden: true }, "Retry dead letters");
  const isDead = (/** @type {Row} */ message) => "dlqDeliveryFailureCause" in message.properties;

  /** @type {(route: string, verb: string, done: string, choice: () => Row) => (event: Event) => Promise<void>} */
  const action = (route, verb, done, choice) =>
    reporting(outcome, async () => {
      const chosen = { destination, ...choice() };
      const found = await postToEnd(route, { ...chosen, dry_run: true });
      if (!found.count || !(await confirm(`${verb} ${counted(found.count, "message")} from ${destination}?`))) return "Nothing was changed.";
      // No more on any node than was agreed to, whatever has come since.
      const result = await postToEnd(route, chosen, found.counts);
      await load();
      // The button that had the focus may have gone with its row.
      selector.focus();
      return [`${done} ${counted(result.count, "message")}`, ...result.notes].join(". ") + ".";
    });
  const selected = () => ({ selector: selector.value.trim() });
  const retry = (/** @type {Row} */ { id, node }) => action("messages/retry", "Retry", "Returned", () => ({ id, node }));

  /** @type {import("./dom.js").Column[]} */
  const columns = [
    ["Node", (message) => message.node],
    ["Message", details],
    ["State", (message) => message.state],
    ["Age", (message) => message.timestamp > 0 && age((Date.now() - message.timestamp) / 1000), "number"],
    ["Size", (message) => size(message.size), "number"],
    ["Action", (message) => isDead(message) && make("button", { click: retry(message) }, "Retry"), "number"],
  ];
  async function load() {
    const answer = await get("messages", { destination, ...selected() });
    const messages = answer.nodes.flatMap((/** @type {Row} */ { node, messages }) => messages.map((/** @type {Row} */ it) => ({ ...it, node })));
    const more = answer.nodes.some((/** @type {Row} */ report) => report.next);
    retryAll.hidden = !messages.some(isDead);
    const shown = retryAll.hidden ? columns.slice(0, -1) : columns;
    list.replaceChildren(table(shown, messages, "No such message waits."), ...gaps(answer));
    if (more) list.append(make("p", { class: "muted" }, "There are more. A selector narrows them down."));
    return "";
  }

  retryAll.addEventListener("click", action("messages/retry", "Retry", "Returned", selected));
  const purge = make("button", { type: "button", class: "danger", click: action("messages/purge", "Remove", "Removed", selected) }, "Purge");
  const submit = reporting(outcome, load);
  const form = make("form", { submit }, field("Selector", selector), make("button", {}, "Browse"), retryAll, purge);
  return { element: card("Messages", form, outcome, list), load };
}

/** @type {(destination: string) => import("./dom.js").Page} */
export function destinationPage(destination) {
  const [why, plot, messages, own] = [make("div"), make("div"), browser(destination), new Recorder()];
  depths.values(destination).forEach((depth) => own.sample([[destination, depth]]));
  let browsed = false;
  const refresh = async () => {
    const explanation = await get("explain", { destination });
    own.sample([[destination, explanation.holdings.reduce((/** @type {number} */ sum, /** @type {Row} */ it) => sum + it.depth, 0)]]);
    const values = own.values(destination);
    update(why, ...describe(explanation));
    update(plot, make("p", { class: "muted" }, `${count(values.at(-1))} now, at most ${count(Math.max(...values))} lately`), chart(values, true));
    // Only once: a list that changed by itself could not be read.
    if (!browsed) {
      browsed = true;
      await messages.load();
    }
  };
  const sendable = /^(queue|topic):/.test(destination);
  const send = make("p", {}, sendable && make("a", { href: `#/send/${encodeURIComponent(destination)}` }, "Send a message here"));
  return { element: [make("h1", {}, destination), card("Explain", why, send), card("Depth", plot), messages.element], refresh };
}
