// The actions that may write to disks. Each shows a dry run, and sends what that
// would destroy along with the order, so that the region destroys nothing else.

import { ask, checkField, choiceField, entered } from "../dialog.js";
import { h } from "../dom.js";
import { someOf } from "../format.js";
import { act, asShown, profileChoices, send, watchword } from "./send.js";

/**
 * @param {"deploy" | "release" | "inspect"} action
 * @param {object} body
 * @param {string} harmless What to say if no disk is at stake.
 * @returns {Promise<import("../dialog.js").Plan>}
 */
export async function rehearse(action, body, harmless) {
  const { result } = await act(action, { ...body, dry_run: true });
  const losing = result.filter((node) => node.grant?.destroys.length);
  const losses = Object.fromEntries(losing.map((node) => [node.name, node.grant?.destroys ?? []]));
  const released = result.some((node) => node.state === "releasing") ? "Ordered the erase of" : "Released";
  const { verb, done } = {
    deploy: { verb: "Deploy", done: "Deploying" },
    release: { verb: "Release", done: released },
    inspect: { verb: "Inspect", done: "Inspecting" },
  }[action];
  const run = () => send(action, { ...body, if_destroys: losses }, done);
  const profiles = new Set(result.flatMap((node) => node.deployment?.profile ?? []));
  const warnings = result.flatMap(({ name, grant, plane_warnings = [], identity_warnings = [] }) => {
    const own = action === "deploy" ? [...plane_warnings, ...identity_warnings] : [];
    return [...own, ...(grant?.warnings ?? [])].map((it) => `${name}: ${it}`);
  });
  const warned = warnings.length > 0 ? `Warning: ${someOf(warnings)}. ` : "";
  const using = action === "deploy" ? `Profile: ${someOf([...profiles])}. ${warned}` : "";
  const later = action === "release" && `${warned}Nothing is erased until the machine runs the agent.`;
  const kept = result.flatMap((node) => (node.grant?.keeps ?? []).map((it) => `${node.name}'s ${it}`));
  if (losing.length === 0) return { verb, run, note: using + harmless };
  return {
    verb: `Destroy the data and ${action}`,
    run,
    note: (later || using) + (kept.length > 0 ? ` It leaves alone ${someOf(kept)}.` : ""),
    loses: "This destroys all data on",
    losses,
    agreed: watchword(Object.keys(losses)),
  };
}

export const FROM_RAM = "It runs from RAM, so no disk is written.";

export const overwriteField = () =>
  checkField(
    "overwrite",
    "Overwrite: write even over a disk that is not blank, and that rackd did not install",
  );

/** @param {AnyNode[]} nodes */
const ownersOf = (nodes) => [...new Set(nodes.flatMap((node) => node.allocation?.owner ?? []))];

/** None is chosen at first, so that nobody deploys another's node unawares. @param {AnyNode[]} nodes */
export function ownerField(nodes) {
  const owners = ownersOf(nodes).map((name) => [name]);
  return owners.length > 0 && choiceField("owner", "Owner", [["", "Nobody"], ...owners]);
}

/** @type {(nodes: AnyNode[], form: FormData) => object} */
export const asEntered = (nodes, form) => ({
  ...asShown(nodes),
  owner: entered(form, "owner"),
  overwrite: form.has("overwrite"),
});

/** @type {import("./index.js").Start} */
export async function deploy(nodes, title, intro) {
  const profiles = await profileChoices();
  if (!profiles) return;
  const fields = [
    intro,
    choiceField("profile", "Profile", [["", "Its own, or its role's"], ...profiles]),
    ownerField(nodes),
    overwriteField(),
  ];
  ask(title, fields, (form) => {
    const body = { ...asEntered(nodes, form), profile: entered(form, "profile") };
    return rehearse("deploy", body, FROM_RAM).catch((error) => {
      // A node with no profile of its own is no mistake here, where one can be chosen.
      if (body.profile || !String(error).includes("--profile")) throw error;
      const none = "The site has no profile yet. Add a `[profile.NAME]` table to the site file.";
      return { verb: "Deploy", note: profiles.length > 0 ? "Choose a profile to deploy." : none };
    });
  });
}

/** @type {import("./index.js").Start} */
export function redeploy(nodes, title) {
  const note = h("p", null, "This restarts the machine, and replaces its system with what the site has now.");
  ask(title, [note, ownerField(nodes), overwriteField()], (form) =>
    rehearse("deploy", { ...asEntered(nodes, form), redeploy: "all" }, FROM_RAM),
  );
}

/** @type {import("./index.js").Start} */
export function release(nodes, title, intro) {
  const owners = ownersOf(nodes);
  const fields = [
    intro,
    owners.length > 0 && h("p", null, `This ends what is allocated to ${someOf(owners)}.`),
    choiceField("erase", "Disks", [
      ["", "Leave them as they are"],
      ["quick", "Erase quickly: clear what makes them readable"],
      ["full", "Erase fully: write zeros to all of them"],
      ["secure", "Erase securely: have each NVMe or ATA drive erase itself"],
    ]),
    checkField("all_disks", "All disks: erase every fixed disk that no layout keeps, not only its own"),
  ];
  ask(title, fields, (form) => {
    const erase = entered(form, "erase");
    const body = { ...asShown(nodes), erase, all_disks: erase !== undefined && form.has("all_disks") };
    return rehearse("release", body, "Any deployment ends. The machine goes on running, and keeps its data.");
  });
}
