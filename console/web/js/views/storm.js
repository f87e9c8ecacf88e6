// How many machines stand at each stage of their boots, and why those that stopped did.

import { getOverview, list } from "../api.js";
import { h, patch } from "../dom.js";
import { capital, count, number, sum } from "../format.js";
import { informWhenKnown } from "../more.js";
import { STAGES } from "../node/boot.js";
import { badge, button, card, empty, heading, keepFilled, notice, prose, tag, toneOf } from "../parts.js";
import { href, nodeHref, remember } from "../router.js";

const INTERVAL = 1500;
/** @type {Api.Verdict[]} */
const VERDICTS = ["stopped", "booting", "healthy"];
const EXAMPLES = 12;

/** @param {Api.BootGroup[]} groups */
const machines = (groups) => sum(groups.map((group) => group.machines));

/** @type {import("../router.js").View} */
export function showStorm(main, place, signal) {
  const choice = { rack: place.query.get("rack") ?? "", stage: place.query.get("stage") ?? "" };
  /** @param {Partial<typeof choice>} change */
  const choose = (change) => {
    remember(href("storm", Object.assign(choice, change)));
    again();
  };
  /** @type {HTMLSelectElement} */
  const menu = h("select", { "aria-label": "Rack", onchange: () => choose({ rack: menu.value }) });
  main.append(heading("Boot storm", "Machines with a job, and all that booted in the last 30 minutes", menu));

  /** @type {() => void} */
  const again = keepFilled(main, signal, INTERVAL, async () => {
    const all = await getOverview();
    const names = new Set(["", ...all.map((it) => it.rack), choice.rack]);
    patch(
      menu,
      [...names].map((value) => h("option", { value }, value || "All racks")),
    );
    if (menu.value !== choice.rack) menu.value = choice.rack;
    const racks = all.filter((it) => !choice.rack || it.rack === choice.rack);
    const groups = merged(racks.flatMap((it) => it.boots));
    const errors = racks.flatMap((it) => it.error ?? []).map(capital);
    const uncounted =
      errors.length > 0 && notice("warn", `${errors.join(". ")}. Machines there are not counted.`);
    if (groups.length === 0) {
      const advice =
        "Start machines from the network, or deploy some nodes, and watch them cross the stages here.";
      return [
        uncounted,
        h("div", "card", empty("storm", uncounted ? "No boot is known" : "Nothing is booting", advice)),
      ];
    }
    const legend = VERDICTS.toReversed().map((verdict) =>
      h(
        "span",
        null,
        h("i", `dot ${toneOf(verdict)}`),
        verdict,
        h("b", null, number(machines(groups.filter((it) => it.verdict === verdict)))),
      ),
    );
    const chosen = groups.filter((it) => !choice.stage || it.stage === choice.stage);
    return [
      uncounted,
      card(
        "stages",
        count(machines(groups), "machine"),
        h("div", "legend", legend),
        chart(groups, choice.stage, choose),
      ),
      VERDICTS.map((verdict) =>
        listing(
          verdict,
          chosen.filter((it) => it.verdict === verdict),
          choice.rack,
        ),
      ),
    ];
  });
}

/** An older rack gives only the first one's cause. @param {Api.BootGroup} group */
const examplesOf = ({ examples, cause }) => examples.map((it, at) => (at === 0 ? { ...it, cause } : it));

/**
 * Adds up the racks' groups, in the order of the stages. Only those that stopped
 * are told apart by their code.
 * @param {Api.BootGroup[]} groups
 * @returns {Api.BootGroup[]}
 */
function merged(groups) {
  const alike = Map.groupBy(
    groups,
    (it) => `${it.stage} ${it.verdict} ${it.verdict === "stopped" && it.code}`,
  );
  const order = Object.keys(STAGES);
  return [...alike.values()]
    .map((same) => ({
      .../** @type {Api.BootGroup} */ (same[0]),
      machines: machines(same),
      examples: same.flatMap(examplesOf).slice(0, EXAMPLES),
    }))
    .sort((a, b) => order.indexOf(a.stage) - order.indexOf(b.stage));
}

/**
 * @param {Api.BootGroup[]} groups
 * @param {string} chosen
 * @param {(change: { stage: string }) => void} choose
 */
function chart(groups, chosen, choose) {
  const at = (/** @type {string} */ stage) => groups.filter((it) => it.stage === stage);
  const most = Math.max(...Object.keys(STAGES).map((stage) => machines(at(stage))), 1);
  const columns = Object.entries(STAGES).map(([stage, title]) => {
    const parts = VERDICTS.map((verdict) => ({
      verdict,
      size: machines(at(stage).filter((it) => it.verdict === verdict)),
    }));
    const shown = parts.filter((it) => it.size > 0);
    const total = machines(at(stage));
    const label = `${title}: ${shown.map((it) => `${number(it.size)} ${it.verdict}`).join(", ") || "none"}`;
    return h(
      "button",
      {
        type: "button",
        class: "looks",
        "data-stage": stage,
        "aria-pressed": stage === chosen,
        "aria-label": label,
        title: label,
        onclick: () => choose({ stage: stage === chosen ? "" : stage }),
      },
      h("b", total ? "total" : "total faint", number(total)),
      shown.map((it) => h("i", { key: it.verdict, class: toneOf(it.verdict), "--part": it.size / most })),
      h("span", { key: "title" }, title),
    );
  });
  return h("div", "chart", columns);
}

/** @param {Api.BootingMachine} machine */
const link = ({ mac, node }) =>
  h("a", { class: node ? "tag" : "tag mono", href: nodeHref(node ?? mac) }, node ?? mac);

/**
 * Machines with one code may differ in their cause, so each stands under its own.
 * @param {Api.BootingMachine[]} machines
 * @param {Api.Verdict} verdict
 */
function byCause(machines, verdict) {
  const alike = Map.groupBy(machines, (it) => (verdict === "stopped" ? it.cause : null));
  return [...alike].map(([cause, same]) =>
    h("div", "alike", cause && h("p", "cause", prose(cause)), h("div", "row", same.map(link))),
  );
}

/**
 * @param {Api.BootGroup} group
 * @param {string} rack
 */
function showAll({ stage, verdict, code }, rack) {
  informWhenKnown(`${capital(verdict)} at ${stage}`, "Asking the racks…", async () => {
    /** @type {Api.BootingMachine[]} */
    const all = await list("/console/data/boots", {
      rack,
      stage,
      verdict,
      code: verdict === "stopped" && code,
    });
    return all.length > 0 ? h("div", "stack", byCause(all, verdict)) : "They have all moved on.";
  });
}

/**
 * @param {Api.Verdict} verdict
 * @param {Api.BootGroup[]} groups
 * @param {string} rack
 */
function listing(verdict, groups, rack) {
  const lines = groups.map((group) => {
    const { stage, code, machines, examples } = group;
    const rest = machines - examples.length;
    return h(
      "li",
      { key: `${stage} ${code}` },
      h("b", "amount", number(machines)),
      h("div", "where", badge(stage, toneOf(verdict))),
      h(
        "div",
        "grows stack",
        verdict === "stopped" && h("div", "row", tag(code)),
        byCause(examples, verdict),
        rest > 0 &&
          h(
            "div",
            "row",
            button(`and ${number(rest)} more`, () => showAll(group, rack), "small looks"),
          ),
      ),
    );
  });
  const title = { stopped: "Stopped", booting: "Under way", healthy: "Arrived" }[verdict];
  return lines.length > 0 && card(`groups ${verdict}`, title, null, h("ul", "lines", lines));
}
