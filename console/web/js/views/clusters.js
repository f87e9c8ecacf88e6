// Each cluster, stage by stage.

import { deployStage, passStage, pathOf, takeDown } from "../actions/clusters.js";
import { offer } from "../actions/offers.js";
import { get, list } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { icon } from "../icons.js";
import { now } from "../live.js";
import { abridged } from "../more.js";
import {
  badge,
  empty,
  heading,
  keepFilled,
  meter,
  mono,
  notice,
  prose,
  tag,
  toneOf,
  when,
} from "../parts.js";
import { href, nodeHref } from "../router.js";
import { mayChange } from "../session.js";
import { toastError } from "../toast.js";

const INTERVAL = 5000;
const MEMBERS = 60;
const FAILURES = 8;

/** @typedef {{ cluster: Api.ClusterView, time: Api.Time }} Checked */

/** @type {import("../router.js").View} */
export function showClusters(main, _, signal) {
  main.append(heading("Clusters", "Groups of nodes that come up in stages"));
  /** What checks last found, by cluster. They are made only when asked for. @type {Map<string, Checked>} */
  const checked = new Map();
  /** @param {Api.ClusterView} cluster */
  const show = (cluster) => {
    checked.set(cluster.name, { cluster, time: new Date(now()).toISOString() });
    again();
  };
  /** @type {() => void} */
  const again = keepFilled(main, signal, INTERVAL, async () => {
    /** @type {Api.ClusterView[]} */
    const clusters = await list("/v1/clusters");
    if (clusters.length > 0) return clusters.map((it) => describe(it, checked.get(it.name), show));
    const advice =
      "Add a `[cluster.NAME]` table to the site file, with its roles and stages, and run `rackctl apply`.";
    return h("div", "card", empty("clusters", "No clusters", advice));
  });
}

/** @param {Api.StageView} stage */
const isDone = ({ state }) => state === "ready" || state === "released";

/**
 * @param {Api.ClusterView} cluster
 * @param {number} at
 */
const membersOf = ({ nodes, stages }, at) =>
  nodes.filter((it) => stages[at]?.roles.includes(it.cluster_role));

/**
 * What a stage's checks were made of. They say nothing of other deployments.
 * @param {Api.ClusterView} cluster
 * @param {number} at
 */
const subject = (cluster, at) =>
  JSON.stringify([
    [cluster.stages[at]?.state, cluster.stages[at]?.ready, cluster.api_vip, cluster.ingress_vip],
    membersOf(cluster, at).map((it) => it.version),
  ]);

/**
 * @param {"warn" | "bad"} tone
 * @param {string[]} texts
 */
function notes(tone, texts) {
  if (texts.length <= 1) return texts.map((text) => notice(tone, prose(text)));
  const lines = texts.map((text) => h("li", null, prose(text)));
  return abridged(notice(tone, h("ul", null, lines)), FAILURES);
}

/**
 * @param {Api.ClusterView} cluster
 * @param {Checked | undefined} checked
 * @param {(checked: Api.ClusterView) => void} show
 */
function describe(cluster, checked, show) {
  const { name, stages, nodes } = cluster;
  const next = stages.findIndex((stage) => !isDone(stage));
  const [stage, problem] = [stages[next], cluster.problems[0]];
  const standing = stage && `Stage ${next + 1} is ${stage.state}.`;
  const due = membersOf(cluster, next).filter(
    (it) => !(it.released || it.ready || ["deploying", "deployed"].includes(it.state)),
  );
  const check = () =>
    /** @type {Promise<Api.ClusterView>} */ (get(pathOf(cluster), { check: true })).then(show, toastError);
  const checkable = stages.some((it) => it.ready.length > 0 && ["checking", "ready"].includes(it.state));
  const tools = [
    offer("Run checks", check, "looks", !checkable && "No stage with checks is deployed."),
    mayChange() && [
      stage && [
        offer(
          `Deploy stage ${next + 1}`,
          () => deployStage(cluster, next, due),
          "primary",
          problem ?? (due.length === 0 && `${standing} None of its nodes is left to deploy.`),
        ),
        offer(
          `Pass stage ${next + 1}`,
          () => passStage(cluster, next, show),
          "primary",
          problem ?? (stage.state !== "checking" && `${standing} Its nodes must be deployed first.`),
        ),
      ],
      offer("Take down", () => takeDown(cluster), "danger", cluster.state === "down" && "It is down."),
    ],
  ];
  const about = [
    count(nodes.length, "node"),
    cluster.domain,
    cluster.api_vip && ["API ", mono(cluster.api_vip)],
    cluster.ingress_vip && ["ingress ", mono(cluster.ingress_vip)],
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
    h("div", "stack padded", notes("bad", cluster.problems), notes("warn", cluster.warnings)),
    h(
      "ol",
      "lines",
      stages.map((it, at) => {
        const current = checked && subject(checked.cluster, at) === subject(cluster, at);
        return step(name, it, at, membersOf(cluster, at), current && results(checked, at));
      }),
    ),
  );
}

/**
 * @param {Checked} checked
 * @param {number} at
 */
function results({ cluster, time }, at) {
  const checks = cluster.stages[at]?.checks ?? [];
  if (checks.length === 0) return null;
  const failed = checks.filter((it) => it.error);
  const lines = failed.map((it) => h("li", null, `${it.check} on ${it.node ?? it.ip}: ${it.error}`));
  const shown = notice(
    failed.length > 0 ? "warn" : "good",
    [
      `${number(checks.length - failed.length)} of ${count(checks.length, "check")} passed, `,
      when(time),
      ".",
    ],
    failed.length > 0 && h("ul", null, lines),
  );
  return abridged(shown, FAILURES);
}

/**
 * @param {string} cluster
 * @param {Api.StageView} stage
 * @param {number} at
 * @param {Api.ClusterNode[]} members
 * @param {import("../dom.js").Child} checks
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
  const causes = members.flatMap(({ name, cause }) => (cause ? `${name}: ${cause}` : []));
  // A stage that may be empty is passed over, which is not the same as coming up.
  const state = stage.state === "ready" && members.length === 0 ? "no nodes" : stage.state;
  return h(
    "li",
    null,
    state === "ready" ? h("span", "mark good", icon("good")) : h("span", "ordinal", at + 1),
    h(
      "div",
      "grows stack",
      h(
        "div",
        "row wide",
        h("b", null, stage.roles.join(", ")),
        badge(state, state === "ready" ? "good" : undefined),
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
      notes(state === "failed" ? "bad" : "warn", causes),
      checks,
    ),
  );
}
