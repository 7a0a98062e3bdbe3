// Sends a message.

import { get, post } from "./api.js";
import { field, make, reporting, update } from "./dom.js";

/** @type {(text: string) => Record<string, string>} */
function properties(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const [, name, value] = /^([^=]+)=(.*)$/s.exec(line) ?? [];
      if (name === undefined) throw new Error(`Write a property as name=value, not "${line}".`);
      return [name.trim(), value.trim()];
    }),
  );
}

/** @type {(destination: string) => import("./dom.js").Page} */
export function sendPage(destination) {
  const to = make("input", { required: true, placeholder: "queue://orders", value: destination });
  const [node, body] = [make("select"), make("textarea", { rows: 8 })];
  const extra = make("textarea", { rows: 3, placeholder: "region=eu" });
  const [persistent, outcome] = [make("input", { type: "checkbox", checked: true }), make("div", { role: "status" })];
  const submit = reporting(outcome, async () => {
    const message = { destination: to.value.trim(), node: node.value, body: body.value, persistent: persistent.checked };
    const { id } = await post("messages", { ...message, properties: properties(extra.value) });
    return `Sent as ${id}.`;
  });
  const refresh = async () => {
    if (node.options.length) return;
    const { asked, rows } = await get("nodes");
    update(node, ...rows.map((/** @type {import("./api.js").Row} */ row) => make("option", { selected: row.node === asked }, row.node)));
  };
  const form = make(
    "form",
    { class: "stack", submit },
    field("Destination", to),
    field("At node", node),
    field("Body", body),
    field("Properties, one a line", extra),
    make("label", {}, persistent, "Persistent"),
    make("button", { class: "primary" }, "Send"),
  );
  return { element: [make("h1", {}, "Send"), make("section", {}, form, outcome)], refresh };
}
