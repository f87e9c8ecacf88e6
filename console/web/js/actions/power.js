// Power and VMs.

import { ask, checkField, choiceField, entered } from "../dialog.js";
import { h } from "../dom.js";
import { count, named } from "../format.js";
import { prose } from "../parts.js";
import { toast } from "../toast.js";
import { order } from "./send.js";

/** @type {Record<string, [verb: string, done: string]>} */
const SWITCHES = {
  on: ["Power on", "Powered on"],
  off: ["Power off", "Powered off"],
  cycle: ["Power cycle", "Restarted"],
};

/**
 * @param {string[]} failures
 * @param {string} done
 */
function tell(failures, done) {
  if (failures.length === 0) return toast("good", done);
  const lines = failures.map((line) => h("li", null, prose(line)));
  toast("bad", `${count(failures.length, "failure")}:`, h("ul", null, lines));
}

/**
 * @param {AnyNode[]} nodes
 * @param {string} title
 * @param {import("../dom.js").Child} intro
 * @param {string} [fixed] The switch, unless the operator is to choose it.
 */
export function power(nodes, title, intro, fixed) {
  const choices = Object.entries(SWITCHES).map(([action, [verb]]) => [action, verb]);
  const fields = [
    intro,
    !fixed && choiceField("action", "Action", choices),
    fixed !== "off" && checkField("network", "Start from the network"),
  ];
  ask(title, fields, (form) => {
    const action = fixed ?? entered(form, "action") ?? "on";
    const [verb, done] = SWITCHES[action] ?? [action, action];
    const options = { action, network: action !== "off" && form.has("network") };
    const run = async () => tell(await order("power", nodes, options), `${done} ${named(nodes)}.`);
    if (action === "on") return { verb, run };
    const losses = Object.fromEntries(
      nodes.map((node) => [node.name, [`it is ${node.state}${node.protected ? ", and protected" : ""}`]]),
    );
    return { verb, run, loses: "This cuts the power, without a shutdown, of", losses };
  });
}

/** @param {Api.NodeView} node */
export async function compose(node) {
  tell(await order("compose", [node]), `The VM of ${node.name} exists.`);
}

/**
 * @param {Api.NodeView} node
 * @param {Api.Vm} vm
 */
export function decompose(node, vm) {
  ask(`Destroy the VM of ${node.name}`, null, () => ({
    verb: "Destroy the VM",
    loses: "This destroys, with all data",
    losses: { [node.name]: [`its VM on ${vm.host}`, ...vm.disks.map((size) => `a disk of ${size}`)] },
    agreed: node.name,
    run: async () => tell(await order("decompose", [node]), `The VM of ${node.name} is gone.`),
  }));
}
