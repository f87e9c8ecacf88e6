// Power and VMs.

import { ask, checkField, choiceField, entered } from "../dialog.js";
import { h } from "../dom.js";
import { named, number } from "../format.js";
import { prose } from "../parts.js";
import { patiently, toast } from "../toast.js";
import { order } from "./send.js";

/** @type {Record<string, [verb: string, done: string]>} */
const SWITCHES = {
  on: ["Power on", "Powered on"],
  off: ["Power off", "Powered off"],
  cycle: ["Power cycle", "Restarted"],
};

/** Each toast of failures, with its nodes that have had no order since. @type {Map<HTMLElement, Set<string>>} */
const unresolved = new Map();

/**
 * Gives an order and says what came of it, without waiting long for a BMC that hangs.
 * @param {string} action
 * @param {AnyNode[]} nodes
 * @param {[verb: string, done: string]} words
 * @param {object} options
 */
function give(action, nodes, [verb, done], options = {}) {
  const work = order(action, nodes, options).then((failures) => {
    for (const [shown, names] of unresolved) {
      for (const { name } of nodes) names.delete(name);
      if (names.size === 0) shown.remove();
      if (!shown.isConnected) unresolved.delete(shown);
    }
    if (failures.length === 0) return toast("good", done);
    const lines = failures.map(({ name, error }) => h("li", null, prose(`${name}: ${error}`)));
    const whom = nodes.length === 1 ? named(nodes) : `${number(failures.length)} of ${named(nodes)}`;
    const shown = toast("bad", `${verb} failed for ${whom}:`, h("ul", null, lines));
    unresolved.set(shown, new Set(failures.map((it) => it.name)));
  });
  return patiently(`${verb}: ${named(nodes)}`, work);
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
    const run = () => give("power", nodes, [verb, `${done} ${named(nodes)}.`], options);
    if (action === "on") return { verb, run };
    const losses = Object.fromEntries(
      nodes.map((node) => [node.name, [`it is ${node.state}${node.protected ? ", and protected" : ""}`]]),
    );
    return { verb, run, loses: "This cuts the power, without a shutdown, of", losses };
  });
}

/** @param {Api.NodeView} node */
export const compose = (node) => give("compose", [node], ["Compose", `The VM of ${node.name} exists.`]);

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
    run: () => give("decompose", [node], ["Decompose", `The VM of ${node.name} is gone.`]),
  }));
}
