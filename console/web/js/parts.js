// The pieces that pages are made of.

import { forConsole } from "./advice.js";
import { Refusal } from "./api.js";
import { h, patch } from "./dom.js";
import { capital, number, span, stamp } from "./format.js";
import { icon } from "./icons.js";
import { keepLooking, live, now } from "./live.js";
import { nodeHref } from "./router.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "busy" | "warn" | "bad" | "idle"} Tone */

/** Each state's words, in the order of a node's life. @type {Api.State[]} */
export const STATES = [
  "new",
  "declared",
  "ready",
  "inspecting",
  "deploying",
  "deployed",
  "releasing",
  "rescue",
  "failed",
  "rejected",
];

/** The colour of each word that the API has for how something stands. @type {Record<string, string>} */
const TONES = {
  new: "fresh",
  ready: "calm",
  inspecting: "busy",
  deploying: "busy",
  deployed: "good",
  releasing: "busy",
  rescue: "warn",
  failed: "bad",
  healthy: "good",
  booting: "busy",
  stopped: "bad",
  up: "good",
  partial: "busy",
  checking: "busy",
  on: "good",
  connected: "good",
  away: "bad",
  ok: "good",
  warning: "warn",
  error: "bad",
};

/** @param {string} word */
export const toneOf = (word) => TONES[word] ?? "idle";

/** @param {string} word */
export const badge = (word, tone = toneOf(word)) => h("span", `badge ${tone}`, word);

/** @param {string} text */
export const tag = (text) => h("span", "tag", text);

/** @param {Child} text */
export const mono = (text) => h("span", "mono", text);

export const none = () => h("span", "faint", "–");

export const brand = () => h("div", "brand", "rackd");

/** @param {string} node */
export const nodeLink = (node) => h("a", { href: nodeHref(node) }, node);

/**
 * The region's sentences put commands in backticks.
 * @param {string} text
 */
export const prose = (text) =>
  forConsole(text)
    .split("`")
    .map((part, index) => (index % 2 ? h("code", null, part) : part));

/** @param {Api.Time} time */
export function when(time) {
  const past = now() - Date.parse(time);
  const length = span(Math.round(Math.abs(past) / 1000) * 1000);
  const text = Math.abs(past) < 5000 ? "just now" : past > 0 ? `${length} ago` : `in ${length}`;
  return h("time", { datetime: time, title: stamp(time) }, text);
}

/**
 * While `run` is under way, the button shows that and does nothing.
 * @param {Child} label
 * @param {() => unknown} run
 * @param {string} kind `primary`, `danger`, `small`, and `looks` for one that changes nothing.
 */
export function button(label, run, kind = "") {
  /** @param {MouseEvent} event */
  const onclick = async ({ currentTarget }) => {
    if (!(currentTarget instanceof HTMLElement) || working.has(currentTarget)) return;
    working.add(currentTarget);
    const pulse = currentTarget.animate(
      { opacity: [0.7, 0.4, 0.7] },
      { duration: 1000, iterations: Infinity },
    );
    try {
      await run();
    } finally {
      pulse.cancel();
      working.delete(currentTarget);
    }
  };
  return h("button", { type: "button", class: `button ${kind}`, onclick }, label);
}

/** @type {WeakSet<HTMLElement>} */
const working = new WeakSet();

/**
 * @param {Child} title
 * @param {Child} [note]
 * @param {...Child} tools
 */
export const heading = (title, note, ...tools) =>
  h(
    "header",
    "heading",
    h("div", null, h("h1", null, title), note && h("p", null, note)),
    h("div", "row", tools),
  );

/**
 * @param {string} kind Its class, and its key.
 * @param {Child} title
 * @param {Child} aside
 * @param {...Child} body
 */
export const card = (kind, title, aside, ...body) =>
  h("section", { class: `card ${kind}`, key: kind }, h("header", null, h("h2", null, title), aside), body);

/**
 * @param {import("./icons.js").Icon} picture
 * @param {string} title
 * @param {string} advice
 * @param {...Child} more
 */
export const empty = (picture, title, advice, ...more) =>
  h("div", "empty", icon(picture), h("h3", null, title), h("p", null, prose(advice)), more);

/**
 * @param {Tone} tone
 * @param {...Child} body
 */
export const notice = (tone, ...body) => h("div", `notice ${tone}`, icon(tone), h("div", null, body));

/** @param {unknown} error */
export function explained(error) {
  const message = error instanceof Error ? error.message : String(error);
  const all = error instanceof Refusal ? error.problems : [];
  const problems = all.filter((it) => !message.includes(it.message));
  const lines = problems.map((it) => h("li", null, prose(`${it.path.join(".")}: ${it.message}; ${it.fix}`)));
  return [
    prose(message.replace(/^(the|there|this|no|cannot|what|rack) /, capital)),
    lines.length > 0 && h("ul", null, lines),
  ];
}

/**
 * @param {Child[]} heads
 * @param {{ key?: string | number, cells: Child[] }[]} rows
 */
export function table(heads, rows) {
  const head = h(
    "tr",
    null,
    heads.map((text) => h("th", { scope: "col" }, text)),
  );
  const body = rows.map(({ key, cells }) =>
    h(
      "tr",
      { key },
      cells.map((cell) => h("td", null, cell ?? none())),
    ),
  );
  return h("div", "scrolls", h("table", null, h("thead", null, head), h("tbody", null, body)));
}

/** @param {Record<string, Child>} facts Those without a value are left out. */
export function facts(facts) {
  const known = Object.entries(facts).filter(([, value]) => value);
  return h(
    "dl",
    "facts",
    known.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}

/**
 * A bar of coloured parts.
 * @param {number} whole
 * @param {{ size: number, tone: string, name: string }[]} parts
 */
export function meter(whole, parts) {
  const shown = parts.filter((part) => part.size > 0);
  const label = shown.map((part) => `${number(part.size)} ${part.name}`).join(", ") || "empty";
  const bars = shown.map((part) => h("i", { key: part.name, class: part.tone, "--part": part.size / whole }));
  return h("div", { class: "meter", role: "img", "aria-label": label, title: label }, bars);
}

/**
 * Fills `parent` with what `load` gives, and keeps that fresh. After a failure,
 * the last good content stays, under a notice.
 * @param {HTMLElement} parent
 * @param {AbortSignal} signal
 * @param {number} interval
 * @param {() => Promise<Child>} load
 * @returns {() => void} Asks for another look.
 */
export function keepFilled(parent, signal, interval, load) {
  const [trouble, content] = [h("div", "stack"), h("div", "stack", h("p", "loading", "Loading…"))];
  parent.append(trouble, content);
  return keepLooking(signal, interval, async () => {
    try {
      const fresh = await load();
      if (signal.aborted) return;
      patch(trouble);
      patch(content, fresh);
    } catch (error) {
      content.querySelector(".loading")?.remove();
      // The shell says so when the region is away.
      patch(trouble, live.connected && notice("bad", explained(error)));
    }
  });
}
