// Builds the page from nodes, never from markup, so that names and bodies stay text.

/** @typedef {import("./api.js").Row} Row */
/** @typedef {Node | string | number | null | undefined | false} Child */
/** @typedef {{element: Element[], refresh?: () => Promise<void>}} Page */
/** @typedef {[title: string, cell: (row: Row) => Child, style?: string]} Column */

const SVG_TAGS = new Set(["svg", "g", "line", "circle", "text", "polyline", "polygon"]);
const COUNT = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @type {(tag: string, attributes?: Row, ...children: (Child | Child[])[]) => any} */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElementNS(`http://www.w3.org/${SVG_TAGS.has(tag) ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  const present = children.flat().filter((child) => child || child === 0);
  element.append(...present.map((child) => (child instanceof Node ? child : String(child))));
  return element;
}

/**
 * Changes what differs and no more, so that a refresh keeps the keyboard's focus and a selection.
 * Listeners are not carried over: it is for content that has none.
 * @type {(parent: Element, ...children: Child[]) => void}
 */
export function update(parent, ...children) {
  const wanted = [...make("div", {}, children).childNodes];
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(fresh.cloneNode())) update(old, ...fresh.childNodes);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @type {(title: string, ...children: Child[]) => Element} */
export const card = (title, ...children) => make("section", { "aria-label": title }, make("h2", {}, title), children);

/** @type {(label: string, control: Element) => Element} */
export const field = (label, control) => make("label", {}, label, control);

/** @type {(columns: Column[], rows: Row[], empty: string) => Element} */
export function table(columns, rows, empty) {
  if (!rows.length) return make("p", { class: "muted" }, empty);
  const head = make("tr", {}, columns.map(([title, , style]) => make("th", { scope: "col", class: style }, title)));
  const line = (/** @type {Row} */ row) => make("tr", {}, columns.map(([, cell, style]) => make("td", { class: style }, cell(row))));
  return make("table", {}, make("thead", {}, head), make("tbody", {}, rows.map(line)));
}

/**
 * What an answer leaves out.
 * @type {(answer: Row) => Element[]}
 */
export const gaps = ({ missing, rows, total }) => [
  ...(rows && rows.length < total ? [make("p", { class: "muted" }, `These are ${rows.length} of ${count(total)}.`)] : []),
  ...missing.map((/** @type {Row} */ node) => make("p", { class: "warn" }, `Not included: ${node.error}.`)),
];

/** @type {(name: string) => Element} */
export const destinationLink = (name) =>
  /(^|[./])[*>](\.|$)/.test(name) ? make("span", {}, name) : make("a", { href: `#/destination/${encodeURIComponent(name)}` }, name);

/** @type {(values: number[], large?: boolean) => Element} */
export function chart(values, large = false) {
  const [width, height, top] = [120, 22, Math.max(1, ...values)];
  const drawn = values.length > 1 ? values : [values[0] ?? 0, values[0] ?? 0];
  const points = drawn.map((value, index) => `${(index * width) / (drawn.length - 1)},${height - 1 - (value / top) * (height - 2)}`);
  const label = `Depth from ${count(drawn[0])} to ${count(drawn.at(-1))}, at most ${count(Math.max(...drawn))}`;
  const size = { width, height, viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" };
  return make(
    "svg",
    { class: large ? "chart large" : "chart", role: "img", "aria-label": label, ...size },
    make("polygon", { points: [`0,${height}`, ...points, `${width},${height}`].join(" ") }),
    make("polyline", { points: points.join(" ") }),
  );
}

/** @type {(question: string) => Promise<boolean>} */
export function confirm(question) {
  const dialog = /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));
  update(/** @type {Element} */ (dialog.querySelector("p")), question);
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

/**
 * A listener that shows in `outcome` what `work` says, or why it failed.
 * @type {(outcome: Element, work: () => Promise<string>) => (event: Event) => Promise<void>}
 */
export const reporting = (outcome, work) => async (event) => {
  event.preventDefault();
  try {
    update(outcome, make("p", { class: "good" }, await work()));
  } catch (error) {
    update(outcome, make("p", { class: "bad" }, /** @type {Error} */ (error).message));
  }
};

/** @type {(value?: number) => string} */
export const count = (value) => (value === undefined ? "" : COUNT.format(value));

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {(bytes: number) => string} */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @type {(seconds: number) => string} */
export function age(seconds) {
  const [length, unit] = /** @type {[number, string][]} */ ([[86400, "d"], [3600, "h"], [60, "min"]]).find(([span]) => seconds >= 2 * span) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / length))} ${unit}`;
}
