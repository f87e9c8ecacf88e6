// Which nodes the list shows, and in what order.

import { STATES } from "../parts.js";

/** @typedef {Record<"q" | "state" | "rack" | "role" | "tag" | "outdated" | "where" | "sort", string>} Choice */

/** @param {Api.Row} node */
export const model = ({ hardware }) => [hardware?.vendor, hardware?.product].filter(Boolean).join(" ");

/** So that web-2 comes before web-10, and addresses sort by their numbers. @param {string | null} text */
export const natural = (text) =>
  text?.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0")) ?? "\uffff";

/** @type {Record<string, (node: Api.Row) => string>} */
const ORDERS = {
  name: () => "",
  state: (node) => String(STATES.indexOf(node.state)),
  address: (node) => natural(node.ip),
  mac: (node) => node.macs[0] ?? "",
  role: (node) => natural(node.role),
  rack: (node) => natural(node.rack),
  hardware: (node) => natural(model(node) || null),
};

/**
 * Remembers what `work` gave. A node that changes is a new object.
 * @param {(node: Api.Row) => string} work
 */
function kept(work) {
  /** @type {WeakMap<Api.Row, string>} */
  const known = new WeakMap();
  return (/** @type {Api.Row} */ node) => {
    const text = known.get(node) ?? work(node);
    known.set(node, text);
    return text;
  };
}

const KEYS = new Map(
  Object.entries(ORDERS).map(([name, key]) => [name, kept((node) => `${key(node)}\0${natural(node.name)}`)]),
);

const words = kept((node) => {
  const { name, state, ip, role, rack, zone, cluster, profile, macs, tags, hardware } = node;
  const bare = macs.map((mac) => mac.replaceAll(":", ""));
  const all = [name, state, ip, role, rack, zone, cluster, profile, model(node), hardware?.serial];
  return [...all, node.allocation?.owner, ...macs, ...bare, ...tags].join("\n").toLowerCase();
});

/** A MAC, or three bytes or more of one, with dashes or in Cisco's spelling. */
const OTHER_SPELLING = /^([0-9a-f]{2}(-[0-9a-f]{2}){2,5}|[0-9a-f]{4}(\.[0-9a-f]{4}){1,2})$/;

/**
 * Those that meet every choice but the state, so that each state's count can be shown.
 * @param {Api.Row[]} nodes
 * @param {Choice} choice
 */
export function matching(nodes, { q, rack, role, tag }) {
  const terms = q.toLowerCase().split(/\s+/).filter(Boolean);
  const spellings = terms.map((term) =>
    OTHER_SPELLING.test(term) ? [term, term.replace(/[-.]/g, "")] : [term],
  );
  return nodes.filter(
    (node) =>
      (!rack || node.rack === rack) &&
      (!role || node.role === role) &&
      (!tag || node.tags.includes(tag)) &&
      spellings.every((ways) => ways.some((way) => words(node).includes(way))),
  );
}

/**
 * @param {Iterable<Api.Row>} nodes
 * @param {string} sort A column, after a minus for descending order.
 */
export function sorted(nodes, sort) {
  const key = KEYS.get(sort.replace(/^-/, "")) ?? KEYS.get("name");
  const way = sort.startsWith("-") ? -1 : 1;
  const keyed = Array.from(nodes, (node) => ({ node, key: key?.(node) ?? "" }));
  return keyed.sort((a, b) => (a.key < b.key ? -way : way)).map((it) => it.node);
}
