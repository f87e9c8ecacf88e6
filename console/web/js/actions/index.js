// What can be done to nodes, and to which. The region has the last word.

import { ask, entered, field } from "../dialog.js";
import { h } from "../dom.js";
import { faultAt } from "../faults.js";
import { count, named, number, someOf } from "../format.js";
import { button } from "../parts.js";
import { mayChange } from "../session.js";
import { toastError } from "../toast.js";
import { deploy, release } from "./disks.js";
import { acceptAs, edit } from "./edit.js";
import { power } from "./power.js";
import { asShown, send, watchword } from "./send.js";

/** @typedef {(nodes: AnyNode[], title: string, intro: import("../dom.js").Child) => void | Promise<void>} Start */

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {(node: AnyNode) => boolean} fits
 * @property {Start} start
 * @property {string} [kind] Of its button.
 * @property {"page" | "list"} [only] Where it is offered, if not on both.
 */

/** @type {(...states: Api.State[]) => Action["fits"]} */
const among =
  (...states) =>
  (node) =>
    states.includes(node.state);

/** @type {(...states: Api.State[]) => Action["fits"]} */
const unprotected =
  (...states) =>
  (node) =>
    !node.protected && states.includes(node.state);

const isUndecided = among("new", "rejected");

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
  { label: "Accept", kind: "primary", fits: isUndecided, start: accept },
  { label: "Accept as", only: "page", fits: isUndecided, start: acceptAs },
  {
    label: "Reject",
    fits: among("new"),
    start: plain(
      "reject",
      ["Reject", "Rejected"],
      "A rejected machine gets no answer, until it is accepted.",
    ),
  },
  { label: "Deploy", kind: "primary", fits: unprotected("declared", "ready", "failed"), start: deploy },
  {
    label: "Abort",
    fits: among("deploying", "releasing"),
    start: plain(
      "abort",
      ["Abort", "Aborted"],
      "This stops the job. A disk that is being written stays half written.",
    ),
  },
  { label: "Release", fits: unprotected("ready", "deployed", "failed"), start: release },
  { label: "Power", only: "list", fits: (node) => !isUndecided(node) && !node.protected, start: power },
  { label: "Rescue", fits: among("declared", "ready", "deployed", "failed"), start: rescue },
  {
    label: "End rescue",
    fits: among("rescue"),
    start: plain("rescue", ["Restart", "Ended the rescue of"], "The machine restarts as what it was.", {
      exit: true,
    }),
  },
  {
    label: "Adopt",
    fits: among("declared", "new", "ready", "failed"),
    start: plain(
      "adopt",
      ["Adopt", "Adopted"],
      "For a machine that is in service: it becomes deployed and protected, and nothing is written.",
    ),
  },
  { label: "Edit", fits: (node) => node.owner !== "file" && !isUndecided(node), start: edit },
  {
    label: "Delete",
    kind: "danger",
    fits: (node) =>
      node.owner !== "file" && unprotected("declared", "new", "rejected", "ready", "failed")(node),
    start: remove,
  },
];

/**
 * A button for each action that fits any of the nodes. It acts on those alone.
 * @param {AnyNode[]} nodes
 * @param {"page" | "list"} where
 */
export function actionButtons(nodes, where) {
  const offered = mayChange() ? ACTIONS.filter((it) => (it.only ?? where) === where) : [];
  return offered.map(({ label, fits, start, kind }) => {
    const fitting = nodes.filter(fits);
    const others = nodes.length - fitting.length;
    const run = async () => {
      const intro = [
        fitting.length > 1 &&
          h(
            "p",
            "names",
            someOf(
              fitting.map((node) => node.name),
              12,
            ),
          ),
        others > 0 &&
          h("p", "faint", `Left alone: ${count(others, "selected node")} that this does not fit.`),
      ];
      await start(fitting, `${label}: ${named(fitting)}`, intro);
    };
    const text = others > 0 ? `${label} ${number(fitting.length)}` : label;
    const made = button(text, () => run().catch(toastError), kind);
    made.dataset.key = label;
    return fitting.length > 0 && made;
  });
}
