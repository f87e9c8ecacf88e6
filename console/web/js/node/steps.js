// A node's steps, and what it has printed.

import { list } from "../api.js";
import { h } from "../dom.js";
import { badge, card, explained, mono, table, when } from "../parts.js";

/** The latest that the page shows. */
const LINES = 500;
const TONES = /** @type {const} */ ({ passed: "good", failed: "bad", overruled: "warn" });

/** @param {Api.NodeView} node */
export function steps({ steps: results = {}, due_steps = [], running_step }) {
  const open = new Set([...(running_step ? [running_step] : []), ...due_steps]);
  const ended = Object.entries(results)
    .filter(([name]) => !open.has(name))
    .map(([name, it]) => [mono(name), badge(it.outcome, TONES[it.outcome]), it.detail, when(it.at)]);
  const coming = [...open].map((name) => [
    mono(name),
    name === running_step ? badge("running", "busy") : badge("to run"),
    "",
    "",
  ]);
  const rows = [...ended, ...coming].map((cells) => ({ cells }));
  return rows.length > 0 && card("steps", "Steps", null, table(["Step", "Result", "Detail", "Ended"], rows));
}

/**
 * Each call asks for the lines that have come since the last, and shows those that it has.
 * @param {() => void} redraw Called when there is news.
 * @returns {(node: Api.NodeView) => HTMLElement | false}
 */
export function logCard(redraw) {
  /** @type {Api.LogLine[]} */
  let lines = [];
  /** @type {unknown} */
  let trouble = null;
  let asking = false;

  /** @param {Api.NodeView} node */
  async function look(node) {
    asking = true;
    try {
      /** @type {Api.LogLine[]} */
      const more = await list(`/v1/nodes/${node.macs[0]}/logs`, { cursor: lines.at(-1)?.id });
      [lines, trouble] = [[...lines, ...more].slice(-LINES), null];
      if (more.length > 0) redraw();
    } catch (error) {
      trouble = error;
    }
    asking = false;
  }

  return (node) => {
    if (!asking) look(node);
    const text = lines.map((it) => `${it.at.slice(11, 19)} ${it.step ?? it.source}: ${it.text}`).join("\n");
    const shown = h(
      "div",
      { class: "printed", tabindex: 0, role: "log", "aria-label": "Log" },
      h("pre", null, text),
    );
    return (
      (lines.length > 0 || trouble !== null) &&
      card(
        "log",
        "Log",
        h("span", "faint", "UTC"),
        lines.length > 0 && shown,
        trouble !== null && h("div", "padded faint", explained(trouble)),
      )
    );
  };
}
