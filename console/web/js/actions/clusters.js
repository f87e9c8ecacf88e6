// Brings a cluster up a stage at a time, and takes it down.

import { get, post } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { someOf } from "../format.js";
import { prose } from "../parts.js";
import { patiently, toast, toastError, until } from "../toast.js";
import { FROM_RAM, overwriteField, rehearse } from "./disks.js";
import { asShown, order } from "./send.js";

/** @param {Api.ClusterView} cluster */
export const pathOf = ({ name }) => `/v1/clusters/${encodeURIComponent(name)}`;

/**
 * @param {Api.ClusterView} cluster
 * @param {(now: Api.ClusterView) => boolean} holds
 */
const once = (cluster, holds) => async () => holds(await get(pathOf(cluster)));

/**
 * @param {string} done
 * @param {string[]} warnings
 */
function tell(done, warnings) {
  const lines = warnings.map((text) => h("li", null, prose(text)));
  toast(lines.length > 0 ? "warn" : "good", done, lines.length > 0 && h("ul", null, lines));
}

/**
 * @param {Api.ClusterView} cluster
 * @param {number} at
 * @param {Api.ClusterNode[]} members Those that have no deployment.
 */
export function deployStage(cluster, at, members) {
  const nodes = members.map((it) => it.name);
  const vms = members.filter((it) => it.vm);
  const intro = [
    h("p", "names", someOf(nodes, 12)),
    vms.length > 0 && h("p", null, "VMs that do not exist are made first."),
    overwriteField(),
  ];
  const title = `Deploy stage ${at + 1} of ${cluster.name}`;
  ask(title, intro, async (form) => {
    const plan = await rehearse(
      "deploy",
      { ...asShown(members), overwrite: form.has("overwrite") },
      FROM_RAM,
    );
    if (vms.length === 0) return plan;
    const work = async () => {
      const failures = (await order("compose", vms)).map(({ name, error }) => `${name}: ${error}`);
      if (failures.length > 0) throw new Error(`Nothing was deployed. ${someOf(failures, 3)}`);
      await plan.run?.(form);
    };
    const moved = once(cluster, (now) => !["pending", "failed"].includes(now.stages[at]?.state ?? ""));
    return { ...plan, run: () => patiently(title, work(), moved) };
  });
}

/**
 * Checks a stage and records that it passed. It asks first if that releases nodes.
 * @param {Api.ClusterView} cluster
 * @param {number} at
 * @param {(checked: Api.ClusterView) => void} show
 */
export async function passStage(cluster, at, show) {
  const title = `Pass stage ${at + 1} of ${cluster.name}`;
  const moved = once(cluster, (now) => now.stages[at]?.state !== "checking");
  const run = () => patiently(title, pass(), moved);
  const pass = async () => {
    /** @type {Api.ClusterView} */
    const after = await post(`${pathOf(cluster)}/advance`, { stage: at + 1 });
    show(after);
    if (after.stages[at]?.state === "ready") tell(`Stage ${at + 1} is ready.`, after.warnings);
    else until(toast("warn", `Stage ${at + 1} has not passed its checks.`), moved);
  };
  const spent = cluster.nodes.filter(
    (it) => cluster.stages[at]?.release.includes(it.cluster_role) && !it.released,
  );
  if (spent.length === 0) return run().catch(toastError);
  ask(title, null, () => ({
    verb: "Check and release",
    loses: "If its checks pass, this releases and powers off",
    losses: Object.fromEntries(
      spent.map((it) => [it.name, [`its place as ${it.cluster_role}, but nothing on its disks`]]),
    ),
    run,
  }));
}

/** @param {Api.ClusterView} cluster */
export function takeDown(cluster) {
  /** @type {(body: object) => Promise<{ destroys: Api.TakenDown["destroys"], warnings: string[] }>} */
  const down = (body) => post(`${pathOf(cluster)}/down`, body);
  const title = `Take down ${cluster.name}`;
  const isDown = once(cluster, (now) => now.state === "down");
  ask(title, null, async () => {
    const { destroys } = await down({ dry_run: true });
    const work = async () =>
      tell(`${cluster.name} is down.`, (await down({ if_destroys: destroys })).warnings);
    const run = () => patiently(title, work(), isDown);
    return { verb: "Take it down", loses: "These nodes lose", losses: destroys, agreed: cluster.name, run };
  });
}
