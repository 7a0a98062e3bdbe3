// Shows the page that the address names, and keeps it fresh.

import { destinationPage } from "./destination.js";
import { update } from "./dom.js";
import { clientsPage, destinationsPage } from "./lists.js";
import { meshPage } from "./mesh.js";
import { sendPage } from "./send.js";

const REFRESH_MILLIS = 2000;

/** @type {Map<string, (argument: string) => import("./dom.js").Page>} */
const PAGES = new Map(Object.entries({ destinations: destinationsPage, destination: destinationPage, clients: clientsPage, send: sendPage }));

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const trouble = /** @type {HTMLElement} */ (document.querySelector("#trouble"));

/** @type {import("./dom.js").Page | undefined} */
let shown;

async function show() {
  const [, name = "", argument = ""] = location.hash.split("/");
  const page = (PAGES.get(name) ?? meshPage)(new URLSearchParams(`=${argument}`).get("") ?? "");
  main.replaceChildren(...page.element);
  if (shown) main.focus();
  shown = page;
  document.title = `${main.querySelector("h1")?.textContent} · FerryMQ`;
  const section = `#/${name === "destination" ? "destinations" : name}`;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === section ? "page" : null;

  while (shown === page) {
    let cause = "";
    if (!document.hidden) await page.refresh?.().catch((/** @type {Error} */ error) => (cause = error.message));
    update(trouble, cause && `What is shown may be out of date: ${cause}`);
    trouble.hidden = !cause;
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLIS));
  }
}

addEventListener("hashchange", show);
show();
