// Brings a cluster up a stage at a time, and takes it down.

import { post } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { someOf } from "../format.js";
import { prose } from "../parts.js";
import { toast, toastError } from "../toast.js";
import { FROM_RAM, rehearse } from "./disks.js";
import { asShown, order } from "./send.js";

/** @param {Api.ClusterView} cluster */
export const pathOf = ({ name }) => `/v1/clusters/${encodeURIComponent(name)}`;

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
  ];
  ask(`Deploy stage ${at + 1} of ${cluster.name}`, intro, async () => {
    const plan = await rehearse("deploy", asShown(members), FROM_RAM);
    /** @param {FormData} form */
    const run = async (form) => {
      const failures = await order("compose", vms);
      if (failures.length > 0) throw new Error(`Nothing was deployed. ${failures.join("; ")}`);
      await plan.run?.(form);
    };
    return { ...plan, run };
  });
}

/**
 * Checks a stage and records that it passed. It asks first if that releases nodes.
 * @param {Api.ClusterView} cluster
 * @param {number} at
 * @param {(checked: Api.ClusterView) => void} show
 */
export async function passStage(cluster, at, show) {
  const run = async () => {
    /** @type {Api.ClusterView} */
    const after = await post(`${pathOf(cluster)}/advance`, { stage: at + 1 });
    show(after);
    if (after.stages[at]?.state === "ready") tell(`Stage ${at + 1} is ready.`, after.warnings);
    else toast("warn", `Stage ${at + 1} has not passed its checks.`);
  };
  const spent = cluster.nodes.filter(
    (it) => cluster.stages[at]?.release.includes(it.cluster_role) && !it.released,
  );
  if (spent.length === 0) return run().catch(toastError);
  ask(`Pass stage ${at + 1} of ${cluster.name}`, null, () => ({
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
  ask(`Take down ${cluster.name}`, null, async () => {
    const { destroys } = await down({ dry_run: true });
    const run = async () =>
      tell(`${cluster.name} is down.`, (await down({ if_destroys: destroys })).warnings);
    return { verb: "Take it down", loses: "These nodes lose", losses: destroys, agreed: cluster.name, run };
  });
}
