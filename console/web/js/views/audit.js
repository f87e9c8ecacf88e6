// Who changed what, newest first.

import { get } from "../api.js";
import { h } from "../dom.js";
import { stamp } from "../format.js";
import { now } from "../live.js";
import { button, empty, heading, keepFilled, nodeLink, table, tag } from "../parts.js";
import { href, remember } from "../router.js";
import { toastError } from "../toast.js";

const INTERVAL = 10_000;
const PAGE = 100;
const FIELDS = { actor: "Who, like ci", kind: "Kind, like node or node.deleted", node: "Node's name or MAC" };
const SPANS = { "": "Any time", 1: "Last hour", 24: "Last day", 168: "Last week", 720: "Last 30 days" };

/** @type {import("../router.js").View} */
export function showAudit(main, place, signal) {
  const inputs = Object.entries(FIELDS).map(([name, placeholder]) =>
    h("input", {
      name,
      placeholder,
      value: place.query.get(name),
      "aria-label": placeholder,
      spellcheck: "false",
    }),
  );
  const spans = Object.entries(SPANS).sort(([a], [b]) => Number(a) - Number(b));
  const options = spans.map(([value, text]) =>
    h("option", { value, selected: value === place.query.get("hours") }, text),
  );
  const form = h("form", "filters", inputs, h("select", { name: "hours", "aria-label": "Time" }, options));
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
      entries: /** @type {Entry[]} */ ([]),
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
    /** @type {Page<Entry>} */
    const page = await get("/v1/audit", { ...mine.query, cursor: mine.next });
    if (mine.entries.at(-1)?.id !== Number(mine.next)) return;
    const fresh = page.items.filter((it) => it.id < Number(mine.next));
    Object.assign(mine, { entries: [...mine.entries, ...fresh], next: page.next });
    again();
  }

  /** @type {() => void} */
  const again = keepFilled(main, signal, INTERVAL, async () => {
    const mine = reading;
    /** @type {Page<Entry>} */
    const page = await get("/v1/audit", mine.query);
    // Older pages stay if the newest still reaches them. Else there would be a gap.
    const joint = mine.entries.findIndex((it) => it.id === page.items.at(-1)?.id);
    if (joint < 0 || !page.next) Object.assign(mine, { entries: page.items, next: page.next });
    else mine.entries = [...page.items, ...mine.entries.slice(joint + 1)];
    if (mine.entries.length === 0) {
      const advice = mine.filtered
        ? "Names and kinds must match whole."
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

/** @param {Entry} entry */
function row({ id, time, actor, via, kind, node, message }) {
  const cells = [
    h("time", { datetime: time, title: time }, stamp(time)),
    [actor, via && h("span", "faint", ` via ${via}`)],
    tag(kind),
    node && nodeLink(node),
    message,
  ];
  return { key: id, cells };
}
