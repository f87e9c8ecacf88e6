// The list of nodes, with its cursor and selection. Only the rows in sight exist.

import { accept } from "../actions/index.js";
import { ask } from "../dialog.js";
import { h, patch } from "../dom.js";
import { named, someOf } from "../format.js";
import { isShortcut } from "../keys.js";
import { nodeHref } from "../router.js";
import { mayChange } from "../session.js";
import { COLUMNS, cells } from "./row.js";

/** In pixels, for the heading too. */
const ROW = 42;
/** Rows drawn beyond each edge, so that scrolling shows no gap. */
const MARGIN = 6;

/** @param {string} sort */
const reversed = (sort) => (sort.startsWith("-") ? sort.slice(1) : `-${sort}`);

export class Grid {
  /** @type {Api.Row[]} */
  rows = [];
  /** Ids, all of them among `rows`. @type {Set<string>} */
  selected = new Set();
  /** The id of the row that keys act on. */
  cursor = "";
  sort = "";
  head = h("div", { class: "head", role: "row", "aria-rowindex": 1 });
  body = h("div", { class: "body", role: "rowgroup" });
  element = h(
    "div",
    {
      role: "grid",
      tabindex: 0,
      "aria-label": "Nodes",
      "aria-multiselectable": mayChange(),
      "--row": `${ROW}px`,
    },
    this.head,
    this.body,
  );

  /**
   * @param {{ onSelect: () => void, onSort: (sort: string) => void }} hooks
   * @param {AbortSignal} signal
   */
  constructor(hooks, signal) {
    this.hooks = hooks;
    this.element.addEventListener("scroll", () => this.draw(), { passive: true });
    addEventListener("resize", () => this.draw(), { signal });
    document.addEventListener("keydown", (event) => this.onKey(event), { signal });
  }

  /**
   * Whatever leaves the list leaves the selection, so no action reaches a hidden node.
   * @param {Api.Row[]} rows
   * @param {string} sort
   */
  show(rows, sort) {
    Object.assign(this, { rows, sort });
    this.select(this.selection());
  }

  selection() {
    return this.selected.size > 0 ? this.rows.filter((row) => this.selected.has(row.id)) : [];
  }

  /** @param {Api.Row[]} rows */
  select(rows) {
    this.selected = new Set(mayChange() ? rows.map((row) => row.id) : []);
    this.hooks.onSelect();
    this.draw();
  }

  place() {
    return this.rows.findIndex((row) => row.id === this.cursor);
  }

  /** Whether most of it shows, below the heading. @param {Api.Row} row */
  inSight(row) {
    const box = document.getElementById(`row-${row.id}`)?.getBoundingClientRect();
    const middle = box ? box.top + ROW / 2 : -Infinity;
    const top = Math.max(this.head.getBoundingClientRect().bottom, 0);
    return middle > top && middle < Math.min(this.element.getBoundingClientRect().bottom, innerHeight);
  }

  /** One key accepts only what the operator can see. @param {Api.Row[]} rows */
  acceptSeen(rows) {
    if (rows.every((row) => this.inSight(row))) return accept(rows);
    const names = rows.map((row) => row.name);
    const note = rows.length > 1 ? "Some of these are out of sight." : "Its row is out of sight.";
    const run = () => accept(rows);
    ask(`Accept: ${named(rows)}`, h("p", "names", someOf(names, 12)), () => ({ verb: "Accept", note, run }));
  }

  /** What `resume` needs. */
  bookmark() {
    return { selected: this.selected, cursor: this.cursor, top: this.element.scrollTop };
  }

  /** @param {ReturnType<Grid["bookmark"]>} bookmark */
  resume({ selected, cursor, top }) {
    Object.assign(this, { selected, cursor });
    // The bar of actions comes first, since it makes the list scroll further.
    this.select(this.selection());
    this.element.scrollTop = top;
    this.element.focus();
    this.draw();
  }

  /**
   * @param {Api.Row} row
   * @param {boolean} range Whether those between it and the cursor follow it.
   */
  toggle(row, range) {
    const [from, to] = [this.place(), this.rows.indexOf(row)];
    const rows = range && from >= 0 ? this.rows.slice(Math.min(from, to), Math.max(from, to) + 1) : [row];
    const wanted = !this.selected.has(row.id);
    for (const { id } of rows) this.selected[wanted ? "add" : "delete"](id);
    this.cursor = row.id;
    this.select(this.selection());
  }

  /** @param {number} place */
  moveTo(place) {
    const index = Math.max(0, Math.min(place, this.rows.length - 1));
    const { scrollTop, clientHeight } = this.element;
    this.cursor = this.rows[index]?.id ?? "";
    this.element.scrollTop = Math.min(index * ROW, Math.max(scrollTop, (index + 2) * ROW - clientHeight));
    this.element.focus();
    this.draw();
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (!isShortcut(event)) return;
    const onControl = event.target instanceof Element && event.target.matches("a, button, input");
    if (onControl && [" ", "Enter"].includes(event.key)) return;
    const place = this.place();
    const [row, page] = [this.rows[place], Math.floor(this.element.clientHeight / ROW) - 1];
    /** @type {Record<string, number>} */
    const moves = {
      j: 1,
      ArrowDown: 1,
      k: -1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      Home: -Infinity,
      End: Infinity,
    };
    const move = moves[event.key];
    if (move !== undefined) this.moveTo(place + move);
    else if (event.key === "Enter" && row) location.hash = nodeHref(row.name);
    else if (event.key === "r") this.hooks.onSort(reversed(this.sort || "name"));
    else if (!mayChange()) return;
    else if ((event.key === "x" || event.key === " ") && row) {
      this.toggle(row, false);
      if (!this.inSight(row)) this.moveTo(place);
    } else if (event.key === "*") this.select(this.rows);
    else if (event.key === "Escape") this.select([]);
    else if (event.key === "a" && !event.repeat) {
      const meant = this.selected.size > 0 ? this.selection() : row ? [row] : [];
      const waiting = meant.filter((node) => node.state === "new");
      if (waiting.length > 0) this.acceptSeen(waiting);
    } else return;
    event.preventDefault();
  }

  draw() {
    const { element, rows } = this;
    this.body.style.height = `${rows.length * ROW}px`;
    element.setAttribute("aria-rowcount", String(rows.length + 1));
    const first = Math.max(0, Math.floor(element.scrollTop / ROW) - MARGIN);
    const shown = rows.slice(first, first + Math.ceil(element.clientHeight / ROW) + 2 * MARGIN);
    patch(this.head, this.headings());
    patch(
      this.body,
      shown.map((row, index) => this.row(row, first + index)),
    );
    if (shown.some((row) => row.id === this.cursor))
      element.setAttribute("aria-activedescendant", `row-${this.cursor}`);
    else element.removeAttribute("aria-activedescendant");
  }

  headings() {
    const { size } = this.selected;
    const all = h("input", {
      type: "checkbox",
      tabindex: -1,
      "aria-label": "Select all that match",
      checked: size > 0 && size === this.rows.length,
      indeterminate: size > 0 && size < this.rows.length,
      onclick: () => this.select(size > 0 ? [] : this.rows),
    });
    const sort = this.sort || "name";
    const columns = Object.entries(COLUMNS).map(([name, title]) => {
      const way = sort === name ? "ascending" : sort === `-${name}` ? "descending" : null;
      const onclick = () => this.hooks.onSort(sort === name ? `-${name}` : name);
      const sorter = h("button", { type: "button", class: "looks", tabindex: -1, onclick }, title);
      return h("div", { role: "columnheader", class: name, "aria-sort": way }, sorter);
    });
    return [h("label", { role: "columnheader", class: "pick" }, mayChange() && all), columns];
  }

  /**
   * @param {Api.Row} row
   * @param {number} index
   */
  row(row, index) {
    const checked = this.selected.has(row.id);
    const onclick = (/** @type {MouseEvent} */ event) => this.toggle(row, event.shiftKey);
    const box = h("input", {
      type: "checkbox",
      tabindex: -1,
      "aria-label": `Select ${row.name}`,
      checked,
      onclick,
    });
    return h(
      "div",
      {
        role: "row",
        key: row.id,
        id: `row-${row.id}`,
        class: row.id === this.cursor ? "cursor" : null,
        "aria-rowindex": index + 2,
        "aria-selected": checked,
        "--top": `${index * ROW}px`,
        onclick: (/** @type {MouseEvent} */ { target }) => {
          if (target instanceof HTMLAnchorElement) this.cursor = row.id;
        },
      },
      h("label", { role: "gridcell", class: "pick" }, mayChange() && box),
      cells(row),
    );
  }
}
