// One node's page, or that of a MAC which is not a node.

import { actionButtons } from "../actions/index.js";
import { get, Refusal } from "../api.js";
import { h, patch } from "../dom.js";
import { timeline, verdict } from "../node/boot.js";
import { hardware, notices, settings } from "../node/details.js";
import { powerCard } from "../node/power.js";
import { logCard, steps } from "../node/steps.js";
import { badge, card, empty, explained, heading, keepFilled, notice, when } from "../parts.js";
import { href, nodeHref, remember } from "../router.js";
import { mayChange } from "../session.js";
import { listHref } from "./nodes.js";

const INTERVAL = 2000;
const EVENTS = 10;
/** How long the page waits for the rack, before it shows the rest. */
const TIMEOUT = 1000;

/** @type {import("../router.js").View} */
export function showNode(main, place, signal) {
  /** Its MAC once that is known, so that the page follows a change of name. */
  let wanted = place.item;
  /** @type {Api.Why | Error | null} */
  let why = null;
  /** @type {Promise<void> | null} */
  let asking = null;
  const top = h("div");
  main.append(h("a", { class: "back", href: listHref() }, "‹ Nodes"), top);
  const power = powerCard(() => again());

  const log = logCard(() => again());

  async function askWhy() {
    why = await /** @type {Promise<Api.Why>} */ (get(`/v1/why/${encodeURIComponent(wanted)}`)).catch(
      (error) => error,
    );
    asking = null;
  }

  /** @type {() => void} */
  const again = keepFilled(main, signal, INTERVAL, async () => {
    asking ??= askWhy();
    const patience = new Promise((resolve) => setTimeout(resolve, TIMEOUT));
    const [node] = await Promise.all([find(wanted), Promise.race([asking, patience])]);
    if (signal.aborted) return null;
    const told = why instanceof Error ? null : why;
    const judged = told
      ? verdict(told)
      : why
        ? notice("warn", h("b", null, "No verdict. "), explained(why))
        : h("p", "loading", "Asking its rack…");
    if (!node) {
      patch(top, heading(wanted, "This is not a node."));
      if (!isMissing(why)) return [judged, told && timeline(told)];
      return h("div", "card", empty("search", "No such node", "It may have been renamed or deleted."));
    }
    wanted = node.macs[0] ?? wanted;
    /** @type {Page<Entry>} */
    const events = await get("/v1/events", { node: wanted, last: EVENTS });
    if (signal.aborted) return null;
    remember(nodeHref(node.name));
    document.title = `${node.name} · rackd`;
    const title = [node.name, badge(node.state), node.protected && badge("protected")];
    patch(top, heading(title, null, actionButtons([node], "page")));
    const left = [steps(node), told && timeline(told), mayChange() && log(node), hardware(node.inventory)];
    const right = [power(node, events.items.at(-1)?.id ?? 0), settings(node), history(node, events.items)];
    return [
      judged,
      notices(node),
      h("div", { class: "columns", key: "columns" }, h("div", "stack", left), h("div", "stack", right)),
    ];
  });
}

/** @param {unknown} error */
const isMissing = (error) => error instanceof Refusal && error.code === "not_found";

/**
 * @param {string} node
 * @returns {Promise<Api.NodeView | null>}
 */
async function find(node) {
  try {
    return await get(`/v1/nodes/${encodeURIComponent(node)}`);
  } catch (error) {
    if (isMissing(error)) return null;
    throw error;
  }
}

/**
 * @param {Api.NodeView} node
 * @param {Entry[]} events
 */
function history(node, events) {
  const lines = events
    .toReversed()
    .map(({ id, message, time }) => h("li", { key: id }, h("span", "grows", message), when(time)));
  const audit = h("a", { href: href("audit", { node: node.macs[0] }) }, "Audit log");
  return card(
    "activity",
    "Events",
    audit,
    lines.length > 0 ? h("ul", "lines", lines) : h("p", "padded faint", "None yet."),
  );
}
