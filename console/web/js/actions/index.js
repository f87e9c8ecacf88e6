// What can be done to nodes.

import { ask, entered, field, inform } from "../dialog.js";
import { h } from "../dom.js";
import { faultAt } from "../faults.js";
import { count, named, number, someOf } from "../format.js";
import { button, table } from "../parts.js";
import { mayChange } from "../session.js";
import { toastError } from "../toast.js";
import { deploy, redeploy, release } from "./disks.js";
import { acceptAs, edit } from "./edit.js";
import { listed, offer, sift } from "./offers.js";
import { power } from "./power.js";
import { asShown, send, watchword } from "./send.js";
import { inspect, overrule } from "./steps.js";

/** @typedef {(nodes: AnyNode[], title: string, intro: import("../dom.js").Child) => void | Promise<void>} Start */

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {string} rule Its key in the region's offers.
 * @property {Start} start
 * @property {string} [kind] Of its button.
 * @property {"page" | "list"} [only] Where it is offered, if not on both.
 */

/**
 * An action with nothing to choose.
 * @param {string} action
 * @param {[verb: string, done: string]} words
 * @param {string} note
 * @param {object} options
 * @returns {Start}
 */
const plain =
  (action, [verb, done], note, options = {}) =>
  (nodes, title, intro) => {
    const run = () => send(action, { ...options, ...asShown(nodes) }, done, action === "abort");
    ask(title, intro, () => ({ verb, note, run }));
  };

/** It destroys nothing, so it does not ask. @param {AnyNode[]} nodes */
export const accept = (nodes) => send("accept", asShown(nodes), "Accepted").catch(toastError);

/** @type {Start} */
function rescue(nodes, title, intro) {
  const keys = field("SSH keys to let in, beside the site's", h("textarea", { name: "ssh_keys", rows: 3 }));
  /** @param {FormData} form */
  const run = (form) => {
    const text = entered(form, "ssh_keys") ?? "";
    if (text.includes("PRIVATE KEY"))
      throw faultAt("ssh_keys", "this is a private key", "paste the .pub file beside it");
    const ssh_keys = text
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
    return send("rescue", { ...asShown(nodes), ssh_keys }, "Rescuing");
  };
  const note = "This restarts the machine into a system that runs from RAM, and writes to no disk.";
  ask(title, [intro, keys], () => ({ verb: "Restart into rescue", note, run }));
}

/** @type {Start} */
function remove(nodes, title, intro) {
  /** @param {AnyNode} node */
  const lost = (node) => [`its name, settings and inventory (${node.macs[0]})`];
  ask(title, intro, () => ({
    verb: `Delete ${named(nodes)}`,
    note: "No disk is touched. A machine that boots again enlists as a new one.",
    loses: "This removes the record of",
    losses: Object.fromEntries(nodes.map((node) => [node.name, lost(node)])),
    agreed: watchword(nodes.map((node) => node.name)),
    run: () => send("delete", asShown(nodes), "Deleted"),
  }));
}

/** @type {Action[]} */
const ACTIONS = [
  { label: "Accept", kind: "primary", rule: "accept", start: accept },
  { label: "Accept as", only: "page", rule: "accept", start: acceptAs },
  {
    label: "Reject",
    rule: "reject",
    start: plain(
      "reject",
      ["Reject", "Rejected"],
      "A rejected machine gets no answer, until it is accepted.",
    ),
  },
  { label: "Deploy", kind: "primary", rule: "deploy", start: deploy },
  // A selection would go down all at once, where `rackctl` takes a few at a time.
  { label: "Redeploy", only: "page", rule: "redeploy", start: redeploy },
  {
    label: "Abort",
    rule: "abort",
    start: plain(
      "abort",
      ["Abort", "Aborted"],
      "This stops the job. A disk that is being written stays half written.",
    ),
  },
  { label: "Release", rule: "release", start: release },
  { label: "Inspect", rule: "inspect", start: inspect },
  { label: "Overrule", rule: "overrule", start: overrule },
  { label: "Power", only: "list", rule: "power", start: power },
  { label: "Rescue", rule: "rescue", start: rescue },
  {
    label: "End rescue",
    rule: "end_rescue",
    start: plain("rescue", ["Restart", "Ended the rescue of"], "The machine restarts as what it was.", {
      exit: true,
    }),
  },
  {
    label: "Adopt",
    rule: "adopt",
    start: plain(
      "adopt",
      ["Adopt", "Adopted"],
      "For a machine that is in service: it becomes deployed and protected, and nothing is written.",
    ),
  },
  { label: "Edit", rule: "set", start: edit },
  { label: "Delete", kind: "danger", rule: "delete", start: remove },
];

/**
 * A button for each action. It acts only on the nodes that it fits, and is disabled if
 * there are none.
 * @param {AnyNode[]} nodes
 * @param {"page" | "list"} where
 */
export function actionButtons(nodes, where) {
  if (!mayChange()) return [];
  const offered = ACTIONS.filter((it) => (it.only ?? where) === where);
  const sifted = offered.map((it) => ({ ...it, ...sift(it.rule, nodes) }));
  const buttons = sifted.map(({ label, start, kind = "", fitting, reasons }) => {
    const others = nodes.length - fitting.length;
    const run = async () => {
      const names = fitting.map((node) => node.name);
      const intro = [
        fitting.length > 1 && h("p", "names", someOf(names, 12)),
        others > 0 &&
          h("div", "faint left-out", `This leaves out ${count(others, "node")}.`, listed(reasons)),
      ];
      await start(fitting, `${label}: ${named(fitting)}`, intro);
    };
    const fits = fitting.length > 0;
    const text = fits && others > 0 ? `${label} ${number(fitting.length)}` : label;
    const made = offer(text, () => run().catch(toastError), kind, !fits && reasons.join("\n"));
    // A button that is disabled while it has the focus would swallow the keys.
    made.dataset.key = fits ? label : `no ${label}`;
    return made;
  });
  // A title shows only under a mouse.
  const explain = () => {
    const refused = sifted.filter((it) => it.reasons.length > 0);
    const rows = refused.map((it) => ({ cells: [h("b", null, it.label), listed(it.reasons)] }));
    inform(`What does not fit ${named(nodes)}`, table(["Action", "Reason"], rows));
  };
  const why = button("Why not?", explain, "looks");
  why.dataset.key = "why not";
  return [...buttons, why];
}
