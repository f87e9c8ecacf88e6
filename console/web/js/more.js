// Long lists: a few lines in place, and all of them in a dialog.

import { inform } from "./dialog.js";
import { h, patch } from "./dom.js";
import { number } from "./format.js";
import { button, explained, notice } from "./parts.js";

/**
 * Cuts the list in `element` short, and adds a button that shows it whole.
 * @param {HTMLElement} element
 * @param {number} most
 */
export function abridged(element, most) {
  const list = element.querySelector("ul");
  const lines = [...(list?.children ?? [])];
  if (!list || lines.length <= most) return element;
  const showAll = () => inform(`All ${number(lines.length)}`, h("ul", "lines", lines));
  list.replaceChildren(...lines.slice(0, most).map((line) => line.cloneNode(true)));
  list.after(button(`Show all ${number(lines.length)}`, showAll, "small looks"));
  return element;
}

/**
 * Opens at once and fills in later, so a slow answer never opens over another page.
 * @param {string} title
 * @param {string} waiting
 * @param {() => Promise<import("./dom.js").Child>} load
 */
export async function informWhenKnown(title, waiting, load) {
  const body = h("div", null, h("p", "loading", waiting));
  inform(title, body);
  patch(body, await load().catch((error) => notice("bad", explained(error))));
}
