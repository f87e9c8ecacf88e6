// The overview's cards about racks: their links, their pools, and what is wrong.

import { h } from "../dom.js";
import { capital, count, number, progress, someOf, sum } from "../format.js";
import { icon } from "../icons.js";
import { now } from "../live.js";
import { badge, card, meter, table, when } from "../parts.js";
import { href } from "../router.js";

/** As for `rackctl doctor`: a pool is low with less than this part free. */
const LOW_POOL = 0.1;
const CERTIFICATE_WARNING = 30 * 86_400_000;

/** @param {Api.PoolView} pool */
const poolTone = ({ free, size }) => (free === 0 ? "bad" : free < size * LOW_POOL ? "warn" : "busy");

/** @param {Api.RackOverview[]} overview */
const allPools = (overview) =>
  overview.flatMap(({ rack, pools }) =>
    Object.entries(pools).map(([subnet, pool]) => ({ rack, subnet, pool })),
  );

/**
 * @param {Api.RackInfo[]} joined
 * @param {Api.Site} site
 */
export function racks(joined, site) {
  const named = new Set(Object.values(site.subnets).flatMap((subnet) => subnet.racks));
  const rows = joined.map((rack) => {
    named.delete(rack.name);
    const files =
      rack.transfer.files > 0 ? h("a", { href: href("images") }, progress(rack.transfer)) : "up to date";
    const cells = [
      h("a", { href: href("nodes", { rack: rack.name }) }, rack.name),
      badge(rack.connected ? "connected" : "away"),
      rack.last_seen && when(rack.last_seen),
      rack.connected ? number(rack.backlog) : null,
      rack.connected ? files : null,
      rack.version,
    ];
    return { key: rack.name, cells };
  });
  const absent = [...named].map((name) => ({
    key: name,
    cells: [name, badge("not joined", "warn"), null, null, null, null],
  }));
  const all = [...rows, ...absent];
  return (
    all.length > 0 &&
    card("racks", "Racks", null, table(["Rack", "Link", "Last heard", "Backlog", "Images", "Version"], all))
  );
}

/** @param {Api.RackOverview[]} overview */
export function pools(overview) {
  const lines = allPools(overview).map(({ rack, subnet, pool }) =>
    h(
      "li",
      { key: `${rack} ${subnet}` },
      h("span", "clip", subnet, " ", h("span", "faint", rack)),
      h("span", null, `${number(pool.size - pool.free)} of ${number(pool.size)}`),
      meter(pool.size, [
        { name: "leased", size: pool.leased, tone: poolTone(pool) },
        { name: "reserved", size: pool.reserved, tone: "idle" },
        { name: "declined", size: pool.declined, tone: "fresh" },
      ]),
    ),
  );
  return lines.length > 0 && card("pools", "Address pools", null, h("ul", "lines", lines));
}

/**
 * @param {Api.RegionStatus} region
 * @param {Api.RackOverview[]} overview
 */
export function worries({ racks, nodes }, overview) {
  const away = racks.filter((rack) => !rack.connected).map((rack) => rack.name);
  const stopped = sum(
    overview
      .flatMap((rack) => rack.boots)
      .filter((it) => it.verdict === "stopped")
      .map((it) => it.machines),
  );
  /** @type {(tone: "bad" | "warn", text: import("../dom.js").Child, to?: string) => HTMLElement} */
  const line = (tone, text, to) =>
    h(
      "li",
      null,
      h("span", `mark ${tone}`, icon(tone)),
      h(to ? "a" : "span", { class: "grows plain", href: to }, text),
    );
  const lines = [
    away.length > 0 &&
      line("bad", away.length === 1 ? `Rack ${away[0]} is away` : `Racks ${someOf(away)} are away`),
    overview.map(({ rack, error }) => error && !away.includes(rack) && line("warn", capital(error))),
    nodes.failed
      ? line("bad", `${count(nodes.failed, "node")} failed`, href("nodes", { state: "failed" }))
      : null,
    stopped > 0 && line("bad", `${count(stopped, "boot")} stopped`, href("storm")),
    allPools(overview).map(({ rack, subnet, pool }) => {
      const tone = poolTone(pool);
      return tone !== "busy" && line(tone, `The pool of ${subnet} has ${number(pool.free)} free at ${rack}`);
    }),
    racks.map(({ name, certificate_expires: end }) => {
      const soon = end && Date.parse(end) - now() < CERTIFICATE_WARNING;
      return soon && line("warn", [`The certificate of rack ${name} ends: `, when(end)]);
    }),
  ]
    .flat()
    .filter(Boolean);
  const calm = h("li", null, h("span", "mark good", icon("good")), "Nothing needs you.");
  return card("worries", "Needs attention", null, h("ul", "lines", lines.length > 0 ? lines : calm));
}
