// Who changed what, newest first.

import { get } from "../api.js";
import { h, patch } from "../dom.js";
import { stamp } from "../format.js";
import { live, now } from "../live.js";
import { fillMenu } from "../menu.js";
import { button, empty, heading, keepFilled, table, tag } from "../parts.js";
import { href, nodeHref, remember } from "../router.js";
import { toastError } from "../toast.js";

const INTERVAL = 10_000;
const PAGE = 100;
/** Of the names that hold what is typed. Typing more finds the rest. */
const SUGGESTED = 50;
const SPANS = { "": "Any time", 1: "Last hour", 24: "Last day", 168: "Last week", 720: "Last 30 days" };

/** @type {import("../router.js").View} */
export function showAudit(main, place, signal) {
  const actors = h("select", { name: "actor", "aria-label": "Who" });
  const kinds = h("select", { name: "kind", "aria-label": "Kind" });
  const names = h("datalist", { id: "audit-nodes" });
  const node = h("input", {
    name: "node",
    list: names.id,
    placeholder: "Node's name or MAC",
    "aria-label": "Node's name or MAC",
    value: place.query.get("node"),
    autocomplete: "off",
    spellcheck: "false",
    oninput: () => offer(),
  });
  const words = { actors: new Set(), kinds: new Set(), nodes: new Set() };
  /** @param {Api.AuditWords} more */
  const learn = (more) => {
    for (const actor of more.actors) words.actors.add(actor);
    for (const kind of more.kinds) words.kinds.add(kind).add(kind.split(".")[0]);
    for (const name of more.nodes) words.nodes.add(name);
    offer();
  };
  const offer = (actor = actors.value, kind = kinds.value) => {
    fillMenu(actors, "Anyone", words.actors, actor);
    fillMenu(kinds, "Any kind", words.kinds, kind);
    const typed = node.value.trim().toLowerCase();
    const near = [...words.nodes].filter((name) => name.includes(typed)).slice(0, SUGGESTED);
    patch(
      names,
      near.map((value) => h("option", { value })),
    );
  };
  offer(place.query.get("actor") ?? "", place.query.get("kind") ?? "");
  /** @type {Promise<Api.AuditWords>} */ (get("/console/data/audit", {}, signal)).then(learn, () => {
    // The entries' own words remain, and reading those reports the failure.
  });
  const spans = Object.entries(SPANS).sort(([a], [b]) => Number(a) - Number(b));
  const options = spans.map(([value, text]) =>
    h("option", { value, selected: value === place.query.get("hours") }, text),
  );
  const hours = h("select", { name: "hours", "aria-label": "Time" }, options);
  const form = h("form", "filters", node, names, actors, kinds, hours);
  main.append(heading("Audit log", "Every change that a person or a token made"), form);

  const begin = () => {
    const chosen = Object.fromEntries(
      [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]),
    );
    const { hours, ...filter } = chosen;
    remember(href("audit", chosen));
    const since = hours && new Date(now() - Number(hours) * 3_600_000).toISOString();
    return {
      query: { ...filter, since, limit: PAGE },
      filtered: Object.values(chosen).some(Boolean),
      entries: /** @type {Api.AuditEntry[]} */ ([]),
      next: /** @type {string | null} */ (null),
    };
  };
  let reading = begin();
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("change", () => {
    reading = begin();
    again();
  });

  async function older() {
    const mine = reading;
    /** @type {Page<Api.AuditEntry>} */
    const page = await get("/v1/audit", { ...mine.query, cursor: mine.next });
    if (mine.entries.at(-1)?.id !== Number(mine.next)) return;
    const fresh = page.items.filter((it) => it.id < Number(mine.next));
    Object.assign(mine, { entries: [...mine.entries, ...fresh], next: page.next });
    again();
  }

  /** @type {() => void} */
  const again = keepFilled(main, signal, INTERVAL, async () => {
    const mine = reading;
    /** @type {Page<Api.AuditEntry>} */
    const page = await get("/v1/audit", mine.query);
    learn({
      actors: page.items.map((it) => it.actor.split(" ", 2).join(" ")),
      kinds: page.items.map((it) => it.kind),
      nodes: page.items.flatMap((it) => it.node ?? []),
    });
    // Older pages stay if the newest still reaches them. Else there would be a gap.
    const joint = mine.entries.findIndex((it) => it.id === page.items.at(-1)?.id);
    if (joint < 0 || !page.next) Object.assign(mine, { entries: page.items, next: page.next });
    else mine.entries = [...page.items, ...mine.entries.slice(joint + 1)];
    if (mine.entries.length === 0) {
      const advice = mine.filtered
        ? "A node's name must be whole. Type a part of it to see those that the log has."
        : "Changes appear here as they are made.";
      return h("div", "card", empty("audit", mine.filtered ? "No entry matches" : "No entries yet", advice));
    }
    const more =
      mine.next &&
      h(
        "footer",
        "row",
        button("Show older", () => older().catch(toastError), "looks"),
      );
    return h(
      "div",
      "card audit",
      table(["Time", "Who", "Kind", "Node", "What"], mine.entries.map(row)),
      more,
    );
  });
}

/**
 * Links to the machine that an entry is about, whoever has its name now.
 * @param {string} name
 * @param {string | null | undefined} id
 */
function subject(name, id) {
  const node = live.nodes.get(id ?? "");
  if (!node) return [name, live.loaded && h("span", "faint", " deleted")];
  const link = h("a", { href: nodeHref(node.macs[0] ?? node.name) }, name);
  return [link, node.name !== name && h("span", "faint", ` now ${node.name}`)];
}

/** @param {Api.AuditEntry} entry */
function row({ id, time, actor, via, kind, node, node_id, message }) {
  const cells = [
    h("time", { datetime: time, title: time }, stamp(time)),
    [actor, via && h("span", "faint", ` via ${via}`)],
    tag(kind),
    node && subject(node, node_id),
    message,
  ];
  return { key: id, cells };
}
