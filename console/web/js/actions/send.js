// Sends an action for some nodes, and says what came of it.

import { getSite, list, post } from "../api.js";
import { named, someOf } from "../format.js";
import { now } from "../live.js";
import { toast, until } from "../toast.js";

/** @typedef {{ name: string, macs?: string[], version: string }} Shown */

/**
 * By MAC, since a name may pass to another node while the operator reads.
 * @param {Shown} node
 */
export const ref = (node) => node.macs?.[0] ?? node.name;

/**
 * Names these nodes in a request, which is refused if any has changed.
 * @param {Shown[]} nodes
 */
export const asShown = (nodes) => ({
  nodes: nodes.map(ref),
  if_version: Object.fromEntries(nodes.map((node) => [ref(node), node.version])),
});

/**
 * What must be typed before these nodes lose data.
 * @param {string[]} names
 */
export const watchword = (names) => (names.length === 1 && names[0]) || String(names.length);

/** The site's profiles as choices, or null if the operator has left the page meanwhile. */
export async function profileChoices() {
  const page = document.querySelector("main");
  const { profiles } = await getSite();
  return page?.isConnected ? Object.keys(profiles).map((name) => [name]) : null;
}

/**
 * @param {string} action
 * @param {object} body
 * @returns {Promise<Changed<Api.NodeView[]>>}
 */
export const act = (action, body) => post(`/v1/actions/${action}`, body);

/**
 * @param {string} action
 * @param {object} body
 * @param {string} done Like "Accepted".
 * @param {boolean} takesBack Whether it takes a grant away, which holds only once the rack knows.
 */
export async function send(action, body, done, takesBack = false) {
  const { result, racks_away, racks_full } = await act(action, body);
  if (racks_away.length === 0) {
    toast("good", `${done} ${named(result)}.`);
    return;
  }
  if (racks_full.length === racks_away.length) {
    const full = `the disk of ${someOf(racks_full)} is full, so it has only stopped any job that this ends`;
    toast("warn", `${done} ${named(result)}, but ${full}.`);
    return;
  }
  const binding = takesBack && result.some((node) => !node.rack || racks_away.includes(node.rack));
  const away = `${racks_away.length === 1 ? "rack" : "each of"} ${someOf(racks_away)} is away`;
  const shown = binding
    ? toast("bad", `Recorded, but ${away}, and goes on with any deployment or erase that it has.`)
    : toast("warn", `${done} ${named(result)}, but ${away}, and will hear of it when it is back.`);
  const since = now();
  until(shown, async () => {
    /** @type {Api.RackInfo[]} */
    const racks = await list("/v1/racks");
    const back = racks.filter((it) => it.connected && Date.parse(it.last_seen ?? "") > since);
    return racks_full.length === 0 && racks_away.every((name) => back.some((it) => it.name === name));
  });
}

/** The most that one request for power takes. */
const BATCH = 64;

/**
 * Gives an order to BMCs or hypervisors, where each node fails by itself.
 * @param {string} action
 * @param {Shown[]} nodes
 * @param {object} options
 * @returns {Promise<{ name: string, error: string }[]>} The nodes that failed.
 */
export async function order(action, nodes, options = {}) {
  const failures = [];
  for (let from = 0; from < nodes.length; from += BATCH) {
    try {
      /** @type {Api.PowerReport[]} */
      const reports = await post(`/v1/actions/${action}`, {
        ...options,
        ...asShown(nodes.slice(from, from + BATCH)),
      });
      failures.push(...reports.flatMap(({ name, error }) => (error ? { name, error } : [])));
    } catch (error) {
      if (from === 0) throw error;
      const why = error instanceof Error ? error.message : error;
      const rest = nodes.slice(from).map(({ name }) => ({ name, error: `the order broke off: ${why}` }));
      return [...rest, ...failures];
    }
  }
  return failures;
}
