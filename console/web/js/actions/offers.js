// Whether an action fits a node, and why not. The region says so with each node.

import { forConsole } from "../advice.js";
import { h } from "../dom.js";
import { capital, someOf } from "../format.js";
import { live } from "../live.js";
import { button, prose } from "../parts.js";

/** @param {AnyNode} node */
export function offersOf({ id }) {
  const row = live.nodes.get(id);
  return row && live.offers.get(row);
}

/**
 * Sorts nodes into those that an action fits, and a sentence for each reason of the rest.
 * @param {string} action
 * @param {AnyNode[]} nodes
 */
export function sift(action, nodes) {
  const groups = Map.groupBy(nodes, (node) => {
    const offers = offersOf(node);
    return offers ? (offers.refused[action] ?? "") : "{node} has not been loaded yet";
  });
  const fitting = groups.get("") ?? [];
  groups.delete("");
  const reasons = [...groups].map(([reason, alike]) => {
    const names = someOf(alike.map((node) => node.name));
    if (alike.length === 1) return `${reason.replace(/^the /, capital).replaceAll("{node}", names)}.`;
    return `${names}: ${reason.replaceAll(".{node}", ".NAME").replaceAll("{node}", "each")}.`;
  });
  return { fitting, reasons };
}

/** @param {string[]} reasons */
export const listed = (reasons) => reasons.map((text) => h("p", null, prose(text)));

/**
 * A button, which is disabled and says why if there is a `refusal`.
 * @param {string} label
 * @param {() => unknown} run
 * @param {string} kind
 * @param {string | false | undefined} refusal
 */
export function offer(label, run, kind, refusal) {
  const made = button(label, run, refusal ? kind.replace("primary", "") : kind);
  if (refusal) Object.assign(made, { disabled: true, title: forConsole(refusal).replaceAll("`", "") });
  return made;
}
