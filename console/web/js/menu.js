// A menu of words to filter by.

import { h, patch } from "./dom.js";
import { natural } from "./nodes/search.js";

/**
 * The words that each menu has. Thousands of options are slow to make again.
 * @type {WeakMap<Element, Set<string>>}
 */
const offered = new WeakMap();

/**
 * @param {HTMLSelectElement} select
 * @param {string} any The text of the choice that filters nothing.
 * @param {Iterable<string | null>} values
 * @param {string} chosen It is offered even if it is none of `values`.
 */
export function fillMenu(select, any, values, chosen) {
  const words = new Set([chosen, ...values].flatMap((value) => value || []));
  const before = offered.get(select);
  if (before?.size !== words.size || [...words].some((word) => !before.has(word))) {
    offered.set(select, words);
    const keyed = Array.from(words, (word) => ({ word, key: natural(word) }));
    keyed.sort((a, b) => (a.key < b.key ? -1 : 1));
    const options = keyed.map(({ word }) => h("option", { value: word, key: word }, word));
    patch(select, h("option", { value: "" }, any), options);
  }
  if (select.value !== chosen) select.value = chosen;
  select.title = chosen;
}
