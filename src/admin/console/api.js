// Calls the admin API, and remembers recent figures for charts and rates.

/** @typedef {Record<string, any>} Row */

const SAMPLES = 150;

/** @type {(route: string, options: RequestInit) => Promise<Row>} */
async function call(route, options) {
  // A page that was opened with a login in its address may not fetch from a relative one.
  const response = await fetch(`${location.origin}${location.pathname}api/v1/${route}`, options);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** @type {(fields: Row) => [string, any][]} */
const given = (fields) => Object.entries(fields).filter(([, value]) => value !== undefined && value !== "");

/** @type {(route: string, query?: Row) => Promise<Row>} */
export const get = (route, query = {}) => call(`${route}?${new URLSearchParams(given(query))}`, {});

/** @type {(route: string, body: Row) => Promise<Row>} */
export const post = (route, body) =>
  call(route, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(Object.fromEntries(given(body))),
  });

/**
 * Carries an action on messages through to its end: on every node, or on those of `limits`, each up to its own.
 * @type {(route: string, body: Row, limits?: Map<string, number>) => Promise<{count: number, counts: Map<string, number>, notes: string[]}>}
 */
export async function postToEnd(route, body, limits) {
  const answers = await Promise.all(limits ? [...limits].map(([node, limit]) => post(route, { ...body, node, limit })) : [post(route, body)]);
  const notes = answers.flatMap((answer) => answer.missing.map((/** @type {Row} */ missing) => missing.error));
  const counts = new Map();
  let [count, skipped] = [0, 0];
  for (let report of answers.flatMap((answer) => answer.nodes)) {
    const limit = limits?.get(report.node);
    let own = 0;
    for (;;) {
      [own, skipped] = [own + report.count, skipped + report.skipped];
      if (!report.next || report.stopped || own === limit) break;
      [report] = (await post(route, { ...body, node: report.node, after: report.next, limit: limit && limit - own })).nodes;
    }
    count += own;
    if (own) counts.set(report.node, own);
    if (report.stopped) notes.push(`Stopped on ${report.node}: ${report.stopped}`);
  }
  if (skipped) notes.push(`${skipped} are no dead letters, or cannot go back from here`);
  return { count, counts, notes };
}

/** Figures over time, by name. What a sample leaves out is forgotten. */
export class Recorder {
  /** @type {Map<string, {time: number, value: number}[]>} */
  #series = new Map();

  /** @param {Iterable<[string, number]>} figures */
  sample(figures) {
    const [time, earlier] = [performance.now(), this.#series];
    this.#series = new Map();
    for (const [name, value] of figures) {
      this.#series.set(name, [...(earlier.get(name) ?? []).slice(1 - SAMPLES), { time, value }]);
    }
  }

  /** @param {string} name */
  values(name) {
    return (this.#series.get(name) ?? []).map((sample) => sample.value);
  }

  /**
   * A counter's growth a second, between the last two samples.
   * @param {string} name
   */
  rate(name) {
    const [before, last] = (this.#series.get(name) ?? []).slice(-2);
    return last ? (Math.max(0, last.value - before.value) * 1000) / (last.time - before.time) : 0;
  }
}
