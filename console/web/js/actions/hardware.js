// Answers to what a machine has reported. They change no setting, so they fit the site
// file's nodes too.

import { ask } from "../dialog.js";
import { button } from "../parts.js";
import { mayChange } from "../session.js";
import { asShown, send } from "./send.js";

/**
 * @param {Api.NodeView} node
 * @param {[verb: string, note: string]} words
 * @param {object} change
 */
function answer(node, [verb, note], change) {
  const run = () => send("set", { ...asShown([node]), ...change }, "Changed");
  return (
    mayChange() &&
    button(verb, () => ask(`${verb}: ${node.name}`, null, () => ({ verb, note, run })), "small")
  );
}

/** @param {Api.NodeView} node */
export const clearChanges = (node) =>
  answer(node, ["Clear changes", "Its hardware is taken as it is now."], { unset: ["hardware_changes"] });

/** Those that fit the node. @param {Api.NodeView} node */
export function bmcButtons(node) {
  const advises = (/** @type {string} */ flag) => node.bmc?.warning?.includes(flag) ?? false;
  const trust = `Its rack will send the BMC's password to ${node.inventory?.bmc?.ip}.`;
  const again = "The agent gives the BMC's user a new password when it next runs.";
  return [
    advises("--accept-bmc") && answer(node, ["Accept BMC", trust], { accept_bmc: true }),
    (advises("--remake-bmc-user") || node.bmc?.user === "rackd") &&
      answer(node, ["Remake user", again], { remake_bmc_user: true }),
  ].filter(Boolean);
}
