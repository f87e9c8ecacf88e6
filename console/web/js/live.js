// Keeps every node in memory, asks the region only for what changes, and tells
// the pages when to look again.

import { get } from "./api.js";

/** The least time between two looks, however fast things change. */
const BREATH = 400;
const RETRY = 2000;

/** It fires `nodes` when those change, `news` when anything does, and `link`. */
class Live extends EventTarget {
  /** @type {Map<string, Api.Row>} */
  nodes = new Map();
  /** What can be done to each of them. @type {WeakMap<Api.Row, Api.Offers | undefined>} */
  offers = new WeakMap();
  /** Whether `nodes` has been complete since signing in. */
  loaded = false;
  connected = true;
  /** How far the region's clock is ahead of the browser's. */
  lead = 0;

  /** @param {string} what */
  tell(what) {
    this.dispatchEvent(new Event(what));
  }
}

export const live = new Live();

/** By the region's clock. */
export const now = () => Date.now() + live.lead;

/** @param {number} millis */
const pause = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

/** @param {boolean} connected */
function setLink(connected) {
  if (live.connected === connected) return;
  live.connected = connected;
  live.tell("link");
}

/** @param {AbortSignal} signal Ends it, and forgets the nodes. */
export async function followNodes(signal) {
  signal.addEventListener("abort", () =>
    Object.assign(live, { nodes: new Map(), loaded: false, connected: true }),
  );
  /** @type {Partial<Api.Cursor>} */
  let cursor = {};
  let nodes = live.nodes;
  while (!signal.aborted) {
    /** @type {Api.Changes | null} */
    const changes = await /** @type {Promise<Api.Changes>} */ (
      get("/console/data/nodes", cursor, signal)
    ).catch(() => null);
    if (signal.aborted) return;
    setLink(changes !== null);
    if (!changes) {
      // An event that differs makes the region answer at once.
      cursor.event = 0;
      await pause(RETRY);
      continue;
    }
    live.lead = Date.parse(changes.now) - Date.now();
    if (changes.anew) nodes = new Map();
    for (const id of changes.removed) nodes.delete(id);
    for (const node of changes.nodes) nodes.set(node.id, node);
    for (const node of changes.nodes) live.offers.set(node, changes.offers[node.offers]);
    const changed = changes.anew || cursor.after || changes.nodes.length + changes.removed.length > 0;
    const news = changed || changes.cursor.event !== cursor.event;
    cursor = changes.cursor;
    // Half a list would invite an action on "all" that misses the rest.
    if (cursor.after) continue;
    Object.assign(live, { nodes, loaded: true });
    if (changed) live.tell("nodes");
    if (news) live.tell("news");
    await pause(BREATH);
  }
}

/**
 * Runs `look` now, after each piece of news, and at least every `interval` ms,
 * but never twice at once, nor while the tab is hidden.
 * @param {AbortSignal} signal
 * @param {number} interval
 * @param {() => Promise<void>} look It must not fail.
 * @returns {() => void} Asks for another look.
 */
export function keepLooking(signal, interval, look) {
  let wake = () => {};
  const again = () => wake();
  live.addEventListener("news", again, { signal });
  document.addEventListener("visibilitychange", again, { signal });
  (async () => {
    for (let first = true; !signal.aborted; first = false) {
      const woken = new Promise((resolve) => {
        wake = () => resolve(null);
      });
      if (first || !document.hidden) await look();
      await Promise.all([pause(BREATH), Promise.race([woken, pause(interval)])]);
    }
  })();
  return again;
}
