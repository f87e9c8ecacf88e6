// Numbers, sizes and times, for people to read.

const NUMBERS = new Intl.NumberFormat("en");

/** @param {number} value */
export const number = (value) => NUMBERS.format(value);

/**
 * "1 node", "2 nodes".
 * @param {number} value
 * @param {string} noun
 */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number} size */
export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), units.length - 1);
  const scaled = size / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} millis */
export function span(millis) {
  const seconds = Math.floor(millis / 1000);
  if (seconds < 1) return `${Math.round(millis)} ms`;
  if (seconds < 60) return `${Number((millis / 1000).toFixed(seconds < 10 ? 1 : 0))} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/**
 * A date and time in the browser's zone, like 2030-01-31 12:00:00.
 * @param {Api.Time} time
 */
export const stamp = (time) => new Date(time).toLocaleString("sv-SE");

/**
 * The first few names, and how many more there are.
 * @param {string[]} names
 */
export function someOf(names, most = 5) {
  const rest = names.length - most;
  return rest > 0 ? `${names.slice(0, most).join(", ")} and ${number(rest)} more` : names.join(", ");
}

/**
 * "web-1", or "3 nodes".
 * @param {{ name: string }[]} nodes
 */
export const named = (nodes) => (nodes.length === 1 && nodes[0]?.name) || count(nodes.length, "node");

/** @param {Api.Transfer} transfer */
export function progress({ received_bytes, total_bytes }) {
  return `${Math.floor((100 * received_bytes) / (total_bytes || 1))}% of ${bytes(total_bytes)}`;
}
