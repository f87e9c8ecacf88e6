// Every node, live, with search, filters and actions on a selection.

import { actionButtons } from "../actions/index.js";
import { list, queryText } from "../api.js";
import { h, patch } from "../dom.js";
import { count, number } from "../format.js";
import { icon } from "../icons.js";
import { keepLooking, live } from "../live.js";
import { fillMenu } from "../menu.js";
import { Grid } from "../nodes/grid.js";
import { COLUMNS } from "../nodes/row.js";
import { matching, sorted } from "../nodes/search.js";
import { button, empty, explained, heading, STATES, toneOf } from "../parts.js";
import { href, remember } from "../router.js";
import { session } from "../session.js";

/** @typedef {import("../nodes/search.js").Choice} Choice */

const UNFILTERED = { q: "", state: "", rack: "", role: "", tag: "", outdated: "", where: "" };
/** Any change of the site is news, so this is only for a look that failed. */
const ASK_INTERVAL = 60_000;

/**
 * The list as it was last left, and by whom.
 * @type {{ who: unknown, address: string, bookmark: ReturnType<Grid["bookmark"]> } | null}
 */
let left = null;
const lastVisit = () => (left?.who === session.who ? left : null);

/** The way back to the list, with its search and filters. */
export const listHref = () => lastVisit()?.address ?? href("nodes");

/** @type {import("../router.js").View} */
export function showNodes(main, place, signal) {
  /** @type {Choice} */
  const choice = { ...UNFILTERED, sort: "" };
  for (const key of /** @type {(keyof Choice)[]} */ (Object.keys(choice)))
    choice[key] = place.query.get(key) ?? "";
  /** @type {Api.Row[]} */
  let all = [];
  /** What a row cannot say, and so the region is asked. */
  const question = () => ({ outdated: choice.outdated && "true", where: choice.where });
  /** @type {{ to: string, ids: Set<string>, error?: unknown }} */
  let answer = { to: "", ids: new Set() };

  const [top, chips, blank, bar] = [h("div"), h("div", "chips"), h("div", "blank"), h("div", "bar")];
  /** @type {HTMLInputElement} */
  const search = h("input", {
    type: "search",
    value: choice.q,
    placeholder: "Search by name, MAC, address, tag or hardware",
    "aria-label": "Search",
    spellcheck: "false",
    oninput: () => choose({ q: search.value }),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== "ArrowDown" && event.key !== "Enter") return;
      event.preventDefault();
      grid.moveTo(0);
    },
  });
  /** @type {HTMLInputElement} */
  const where = h("input", {
    value: choice.where,
    placeholder: "Where, like memory>=256GiB, disk.model=MZ7*",
    "aria-label": "Where",
    spellcheck: "false",
    onchange: () => choose({ where: where.value.trim() }),
  });
  /** @type {(key: keyof Choice, label: string) => HTMLSelectElement} */
  const menu = (key, label) => {
    /** @type {HTMLSelectElement} */
    const select = h("select", { "aria-label": label, onchange: () => choose({ [key]: select.value }) });
    return select;
  };
  const menus = {
    rack: menu("rack", "Rack"),
    role: menu("role", "Role"),
    tag: menu("tag", "Tag"),
    outdated: menu("outdated", "Outdated"),
    sort: menu("sort", "Order"),
  };
  menus.outdated.append(h("option", { value: "" }, "Any version"), h("option", { value: "yes" }, "Outdated"));
  const drawBar = () => {
    const chosen = grid.selection();
    const had = bar.contains(document.activeElement);
    const tools = [actionButtons(chosen, "list"), button(icon("close"), () => grid.select([]), "quiet")];
    /** @type {HTMLElement} */ (tools[1]).ariaLabel = "Select none";
    patch(
      bar,
      chosen.length > 0 && h("div", "bulk", h("b", null, `${number(chosen.length)} selected`), tools),
    );
    if (had && !bar.contains(document.activeElement)) grid.element.focus();
  };
  /** @type {Grid} */
  const grid = new Grid({ onSelect: drawBar, onSort: (sort) => choose({ sort }) }, signal);
  const filters = h(
    "div",
    "filters",
    h("label", "search", icon("search"), search, h("kbd", null, "/")),
    where,
    Object.values(menus),
  );
  main.classList.add("fills");
  main.append(top, filters, chips, h("div", "card list", grid.element, blank, bar));

  /** @param {Partial<Choice>} change */
  function choose(change) {
    Object.assign(choice, change);
    if (search.value !== choice.q) search.value = choice.q;
    if ("where" in change) where.value = choice.where;
    remember(href("nodes", choice));
    grid.element.scrollTop = 0;
    if ("outdated" in change || "where" in change) lookAgain();
    if ("q" in change && !("rack" in change)) filter();
    else reload();
  }

  function reload() {
    all = sorted(live.nodes.values(), choice.sort);
    fillMenu(
      menus.rack,
      "All racks",
      all.map((node) => node.rack),
      choice.rack,
    );
    fillMenu(
      menus.role,
      "All roles",
      all.map((node) => node.role),
      choice.role,
    );
    fillMenu(
      menus.tag,
      "All tags",
      all.flatMap((node) => node.tags),
      choice.tag,
    );
    const orders = Object.entries(COLUMNS).map(([value, title]) => {
      const text = `By ${title === "MAC" ? title : value}`;
      return [h("option", { value }, text), h("option", { value: `-${value}` }, `${text}, reversed`)];
    });
    patch(menus.sort, orders);
    menus.outdated.value = choice.outdated && "yes";
    menus.sort.value = choice.sort || "name";
    filter();
  }

  function filter() {
    const asked = queryText(question());
    const answered = !asked || answer.to === asked;
    const found = matching(all, choice).filter((node) => !asked || (answered && answer.ids.has(node.id)));
    const rows = choice.state ? found.filter((node) => node.state === choice.state) : found;
    const total = count(all.length, "node");
    const note = rows.length === all.length ? total : `${number(rows.length)} of ${total}`;
    patch(top, heading("Nodes", live.loaded ? note : "Loading…"));
    patch(
      chips,
      stateChips(found, choice.state, (state) => choose({ state })),
    );
    const clear = button("Clear the filters", () => choose(UNFILTERED), "looks");
    const none =
      live.loaded && answered && rows.length === 0 && (all.length > 0 ? noMatch(clear) : noNodes());
    patch(blank, asked && answered && answer.error ? explained(answer.error) : none);
    grid.show(rows, choice.sort);
  }

  const lookAgain = keepLooking(signal, ASK_INTERVAL, async () => {
    const to = queryText(question());
    if (!to) return;
    try {
      /** @type {Api.NodeView[]} */
      const nodes = await list("/v1/nodes", question());
      answer = { to, ids: new Set(nodes.map((node) => node.id)) };
    } catch (error) {
      answer = { to, ids: new Set(), error };
    }
    if (!signal.aborted) filter();
  });
  live.addEventListener("nodes", reload, { signal });
  reload();
  const [last, { who }] = [lastVisit(), session];
  if (last?.address === href("nodes", choice)) grid.resume(last.bookmark);
  signal.addEventListener("abort", () => {
    left = { who, address: href("nodes", choice), bookmark: grid.bookmark() };
  });
}

/**
 * @param {Api.Row[]} nodes
 * @param {string} chosen
 * @param {(state: string) => void} choose
 */
function stateChips(nodes, chosen, choose) {
  /** @type {Record<string, number>} */
  const counts = { "": nodes.length };
  for (const { state } of nodes) counts[state] = (counts[state] ?? 0) + 1;
  const shown = ["", ...STATES].filter((state) => !state || counts[state] || state === chosen);
  return shown.map((state) =>
    h(
      "button",
      {
        type: "button",
        key: state,
        class: "chip looks",
        "aria-pressed": state === chosen,
        onclick: () => choose(state),
      },
      state && h("i", `dot ${toneOf(state)}`),
      state || "all",
      h("span", "faint", number(counts[state] ?? 0)),
    ),
  );
}

/** @param {HTMLElement} clear */
const noMatch = (clear) =>
  empty("search", "No node matches", "A node must have every word of the search.", clear);

const noNodes = () =>
  empty(
    "nodes",
    "No nodes yet",
    "Start a machine from the network, and it appears here. To declare machines first, run `rackctl enlist import FILE`.",
  );
