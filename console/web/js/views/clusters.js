// Each cluster, stage by stage.

import { deployStage, passStage, pathOf, takeDown } from "../actions/clusters.js";
import { get, list } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { icon } from "../icons.js";
import {
  badge,
  button,
  empty,
  heading,
  keepFilled,
  meter,
  mono,
  notice,
  prose,
  tag,
  toneOf,
} from "../parts.js";
import { href, nodeHref } from "../router.js";
import { mayChange } from "../session.js";
import { toastError } from "../toast.js";

const INTERVAL = 5000;
const MEMBERS = 60;
const FAILURES = 8;

/** @type {import("../router.js").View} */
export function showClusters(main, _, signal) {
  main.append(heading("Clusters", "Groups of nodes that come up in stages"));
  /** What checks last found, by cluster. They are made only when asked for. @type {Map<string, Api.StageView[]>} */
  const checked = new Map();
  /** @param {Api.ClusterView} cluster */
  const show = (cluster) => {
    checked.set(cluster.name, cluster.stages);
    again();
  };
  /** @type {() => void} */
  const again = keepFilled(main, signal, INTERVAL, async () => {
    /** @type {Api.ClusterView[]} */
    const clusters = await list("/v1/clusters");
    if (clusters.length > 0) return clusters.map((it) => describe(it, checked.get(it.name) ?? [], show));
    const advice =
      "Add a `[cluster.NAME]` table to the site file, with its roles and stages, and run `rackctl apply`.";
    return h("div", "card", empty("clusters", "No clusters", advice));
  });
}

/** @param {Api.StageView} stage */
const isDone = ({ state }) => state === "ready" || state === "released";

/**
 * @param {Api.ClusterView} cluster
 * @param {Api.StageView[]} checked
 * @param {(checked: Api.ClusterView) => void} show
 */
function describe(cluster, checked, show) {
  const { name, stages, nodes } = cluster;
  const next = stages.findIndex((stage) => !isDone(stage));
  /** @param {Api.StageView} stage */
  const members = (stage) => nodes.filter((it) => stage.roles.includes(it.cluster_role));
  const stage = cluster.problems.length === 0 ? stages[next] : undefined;
  const due = (stage ? members(stage) : []).filter(
    (it) => !(it.released || it.ready || ["deploying", "deployed"].includes(it.state)),
  );
  const check = () =>
    /** @type {Promise<Api.ClusterView>} */ (get(pathOf(cluster), { check: true })).then(show, toastError);
  const checkable = stages.some((it) => it.ready.length > 0 && ["checking", "ready"].includes(it.state));
  const tools = [
    checkable && button("Run checks", check, "looks"),
    mayChange() && [
      due.length > 0 && button(`Deploy stage ${next + 1}`, () => deployStage(cluster, next, due), "primary"),
      stage?.state === "checking" &&
        button(`Pass stage ${next + 1}`, () => passStage(cluster, next, show), "primary"),
      cluster.state !== "down" && button("Take down", () => takeDown(cluster), "danger"),
    ],
  ];
  const about = [
    count(nodes.length, "node"),
    cluster.domain,
    cluster.api_vip && ["API ", mono(cluster.api_vip)],
    cluster.ingress_vip && ["ingress ", mono(cluster.ingress_vip)],
  ];
  const notes = [
    cluster.problems.map((text) => notice("bad", prose(text))),
    cluster.warnings.map((text) => notice("warn", prose(text))),
  ];
  return h(
    "section",
    { class: "card cluster", key: name },
    h(
      "header",
      null,
      h(
        "div",
        null,
        h("h2", "row", name, badge(cluster.state), cluster.tags.map(tag)),
        h(
          "p",
          "row wide faint",
          about.map((text) => text && h("span", null, text)),
        ),
      ),
      h("div", "row", tools),
    ),
    h("div", "stack padded", notes),
    h(
      "ol",
      "lines",
      stages.map((it, at) =>
        step(name, it, at, members(it), checked[at]?.state === it.state ? checked[at].checks : []),
      ),
    ),
  );
}

/**
 * @param {string} cluster
 * @param {Api.StageView} stage
 * @param {number} at
 * @param {Api.ClusterNode[]} members
 * @param {Api.StageView["checks"]} checks
 */
function step(cluster, stage, at, members, checks) {
  const links = members
    .slice(0, MEMBERS)
    .map(({ name, state }) =>
      h(
        "a",
        { class: "tag", href: nodeHref(name), title: state, "aria-label": `${name}, ${state}` },
        h("i", `dot ${toneOf(state)}`),
        name,
      ),
    );
  const rest = members.length - links.length;
  const parts = ["deployed", "deploying", "failed"].map((name) => ({
    name,
    tone: toneOf(name),
    size: members.filter((it) => it.state === name).length,
  }));
  const rules = [
    stage.ready.length > 0 && `ready when: ${stage.ready.join(", ")}`,
    stage.release.length > 0 && `then releases ${stage.release.join(", ")}`,
  ];
  const failed = checks.filter((it) => it.error);
  const failures = failed
    .slice(0, FAILURES)
    .map((it) => h("li", null, `${it.check} on ${it.node ?? it.ip}: ${it.error}`));
  return h(
    "li",
    null,
    stage.state === "ready" ? h("span", "mark good", icon("good")) : h("span", "ordinal", at + 1),
    h(
      "div",
      "grows stack",
      h(
        "div",
        "row wide",
        h("b", null, stage.roles.join(", ")),
        badge(stage.state, stage.state === "ready" ? "good" : undefined),
        h("span", "faint grows", rules.filter(Boolean).join("; ")),
        h("span", "faint", `${number(parts[0]?.size ?? 0)} of ${number(members.length)} deployed`),
        meter(members.length, parts),
      ),
      h(
        "div",
        "row",
        links,
        rest > 0 && h("a", { href: href("nodes", { q: cluster }) }, `and ${number(rest)} more`),
      ),
      checks.length > 0 &&
        notice(
          failed.length > 0 ? "warn" : "good",
          `${number(checks.length - failed.length)} of ${count(checks.length, "check")} passed.`,
          failed.length > 0 && h("ul", null, failures),
        ),
    ),
  );
}
