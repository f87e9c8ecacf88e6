// The region words its advice for `rackctl`. Where the console has a control for the
// same thing, this names that instead. Other commands stay as they are.

import { capital } from "./format.js";

/** A command, after any word that leads to it. @param {string} words */
const command = (words) => new RegExp(`(?:\\b([Rr]un|[Uu]se) )?\`(?:rackctl )?${words}\``, "g");

/** The first that matches wins. @type {[RegExp, string][]} */
const BUTTONS = [
  [command("node rescue(?: \\S+)? --exit"), "End rescue"],
  [command("node set(?: \\S+)? --protected false"), "Protection in Edit"],
  [command("node set(?: \\S+)? --unset old_ips"), "Free old addresses in Edit"],
  [command("node set \\S+ --accept-bmc"), "Accept BMC"],
  [command("node set \\S+ --remake-bmc-user"), "Remake user"],
  [command("node set \\S+ --unset hardware_changes"), "Clear changes"],
  [command("node set(?: \\S+ --(?:ip|name) NEW)?"), "Edit"],
  [command("node power cycle --network"), "Cycle, with Start from the network,"],
  [command("cluster down"), "Take down"],
  [command("enlist accept(?: [^-\\s`][^\\s`]*)?"), "Accept"],
  ...["abort", "adopt", "compose", "delete", "deploy", "release", "rescue"].map(
    (verb) =>
      /** @type {[RegExp, string]} */ ([command(`node ${verb}(?: [^-\\s\`][^\\s\`]*)?`), capital(verb)]),
  ),
];

const OPTIONS = Object.entries({
  "add --overwrite": "tick Overwrite",
  "with --overwrite": "with Overwrite ticked",
  "add --all-disks": "tick All disks",
  "with --erase": "with an erase",
  "give one with --profile": "choose one in Edit, or in the site file",
  "give --ssh-key": "paste a key here",
  "run the command again": "look again",
});

/** @param {string} text */
export function forConsole(text) {
  let told = text;
  for (const [pattern, name] of BUTTONS) {
    told = told.replace(pattern, (_, lead) =>
      lead ? `${/^[RU]/.test(lead) ? "Use" : "use"} ${name}` : name,
    );
  }
  for (const [option, control] of OPTIONS) told = told.replaceAll(option, control);
  return told.replace(/add --owner (\S+)/, "choose $1 as the Owner");
}
