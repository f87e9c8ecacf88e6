// The overview's card of all that needs an operator, and the doctor.

import { get } from "../api.js";
import { h } from "../dom.js";
import { capital, count, someOf, sum } from "../format.js";
import { icon } from "../icons.js";
import { live, now } from "../live.js";
import { abridged, informWhenKnown } from "../more.js";
import { badge, card, prose, table, when } from "../parts.js";
import { href, nodeHref } from "../router.js";
import { notJoined } from "./racks.js";

const CERTIFICATE_WARNING = 30 * 86_400_000;
const LINES = 10;

/** @typedef {{ findings: Api.Finding[], time: Api.Time }} Examination */

/**
 * @param {"bad" | "warn"} tone
 * @param {import("../dom.js").Child} text
 * @param {string} [to]
 */
const line = (tone, text, to) =>
  h(
    "li",
    null,
    h("span", `mark ${tone}`, icon(tone)),
    h(to ? "a" : "span", { class: "grows plain", href: to }, text),
  );

/** @param {Api.Finding} finding */
const fix = ({ fix }) => fix && h("p", "faint", "Fix: ", prose(fix));

/**
 * @param {Api.RackInfo[]} racks
 * @param {Api.Site} site
 * @param {Api.RackOverview[]} overview
 */
function ofRacks(racks, site, overview) {
  const away = racks.filter((rack) => !rack.connected).map((rack) => rack.name);
  const absent = notJoined(racks, site);
  /** @type {(names: string[], one: string, many: string) => HTMLElement | false} */
  const those = (names, one, many) =>
    names.length > 0 &&
    line("bad", names.length === 1 ? `Rack ${names[0]} ${one}` : `Racks ${someOf(names)} ${many}`);
  const alike = Map.groupBy(
    overview.flatMap((rack) => rack.findings),
    (it) => it.message,
  );
  const findings = [...alike.values()].map(([first, ...rest]) => {
    if (!first) return null;
    const where = h("span", "faint", ` (${someOf([first, ...rest].map((it) => it.rack))})`);
    const told = [prose(first.message.replace(/^(the|there|a|only) /, capital)), where, fix(first)];
    return line(first.severity === "error" ? "bad" : "warn", told);
  });
  return [
    racks.length + absent.length === 0 && line("bad", "No rack has joined, so nothing can boot"),
    those(absent, "has not joined", "have not joined"),
    those(away, "is away", "are away"),
    ...overview.map(({ rack, error }) => error && !away.includes(rack) && line("warn", capital(error))),
    ...findings,
    ...racks.map(({ name, certificate_expires: end }) => {
      const soon = end && Date.parse(end) - now() < CERTIFICATE_WARNING;
      return soon && line("warn", [`The certificate of rack ${name} ends: `, when(end)]);
    }),
  ];
}

/**
 * @param {Api.RegionStatus} region
 * @param {Api.RackOverview[]} overview
 * @param {Api.ClusterView[]} failed
 */
function ofNodes({ nodes }, overview, failed) {
  const boots = overview.flatMap((rack) => rack.boots);
  const stopped = sum(boots.filter((it) => it.verdict === "stopped").map((it) => it.machines));
  const warned = [...live.nodes.values()].filter((node) => node.warnings > 0);
  return [
    ...failed.map(({ name }) => line("bad", `Cluster ${name} has failed`, href("clusters"))),
    nodes.failed && line("bad", `${count(nodes.failed, "node")} failed`, href("nodes", { state: "failed" })),
    stopped > 0 && line("bad", `${count(stopped, "boot")} stopped`, href("storm")),
    ...warned.map(({ name, warnings }) =>
      line("warn", `${name} has ${count(warnings, "warning")}`, nodeHref(name)),
    ),
  ];
}

/**
 * @param {Api.RegionStatus} region
 * @param {Api.Site} site
 * @param {Api.RackOverview[]} overview
 * @param {Api.ClusterView[]} failed
 * @param {Examination | null} examined The last run of doctor on this page.
 */
export function worries(region, site, overview, failed, examined) {
  const found = examined?.findings.filter((it) => it.severity !== "ok") ?? [];
  const webhooks = region.webhooks.filter((it) => it.state !== "ok");
  const lines = [
    ...ofRacks(region.racks, site, overview),
    ...ofNodes(region, overview, failed),
    ...webhooks.map((it) => line("warn", `Webhook ${it.name} is ${it.state}: ${it.error}`)),
    examined &&
      found.length > 0 &&
      line("warn", [`Doctor found ${count(found.length, "problem")}, `, when(examined.time)]),
  ].filter((it) => it instanceof HTMLElement);
  // So that no warning pushes an error out of sight.
  const isBad = (/** @type {HTMLElement} */ it) => Number(it.querySelector(".mark.bad") !== null);
  lines.sort((a, b) => isBad(b) - isBad(a));
  const unprobed =
    !examined && h("p", "faint", "Only doctor probes the network, so run it before a big boot.");
  const calm = h(
    "li",
    null,
    h("span", "mark good", icon("good")),
    h("div", null, "Nothing needs you.", unprobed),
  );
  const list = h("ul", "lines", lines.length > 0 ? lines : calm);
  const shown = abridged(card("worries", "Needs attention", null, list), LINES);
  // The button goes beside the title, since the card has no room below its lines.
  shown.querySelector("header")?.append(...shown.querySelectorAll(":scope > button"));
  return shown;
}

/** @param {(examined: Examination) => void} keep */
export const doctor = (keep) =>
  informWhenKnown("Doctor", "The racks are checking themselves…", async () => {
    /** @type {Api.Doctor} */
    const { findings } = await get("/v1/doctor");
    keep({ findings, time: new Date(now()).toISOString() });
    const rank = (/** @type {Api.Finding} */ it) => ["error", "warning", "ok"].indexOf(it.severity);
    const rows = findings
      .toSorted((a, b) => rank(a) - rank(b))
      .map((it) => ({ cells: [badge(it.severity), it.rack, it.check, [prose(it.message), fix(it)]] }));
    return table(["Result", "Rack", "Check", "Finding"], rows);
  });
