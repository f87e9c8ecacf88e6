// Where the user is. It all lies after the `#`, so the region serves one page.

import { queryText } from "./api.js";

/**
 * @typedef {object} Place
 * @property {string} page
 * @property {string} item What follows the page, like a node's name.
 * @property {URLSearchParams} query
 */

/** @typedef {(main: HTMLElement, place: Place, signal: AbortSignal) => void} View */

/** @returns {Place} */
export function here() {
  const [, page = "", item = "", query] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { page, item: decoded(item), query: new URLSearchParams(query) };
}

/** The address of the page that is drawn. */
let drawn = "";

/** The place whose page is about to be drawn. */
export function arrive() {
  drawn = location.hash;
  return here();
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/**
 * @param {string} page
 * @param {import("./api.js").Query} query
 */
export const href = (page, query = {}) => `#/${page}${queryText(query)}`;

/** @param {string} node A name or a MAC. */
export const nodeHref = (node) => `#/nodes/${encodeURIComponent(node).replaceAll("%3A", ":")}`;

/**
 * Changes the address to match the page, without drawing it again.
 * @param {string} address
 */
export function remember(address) {
  // A link changes the address some time before `hashchange` ends the old page.
  if (location.hash !== drawn || address === drawn) return;
  history.replaceState(null, "", address);
  drawn = location.hash;
}
