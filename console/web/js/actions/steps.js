// Inspecting nodes, and overruling their steps.

import { getSite } from "../api.js";
import { ask, choiceField, entered } from "../dialog.js";
import { asEntered, overwriteField, ownerField, rehearse } from "./disks.js";
import { asShown, send } from "./send.js";

const SHIPPED = ["cpu", "disk-health", "disk-read", "link-speed", "memory"];

/** @type {import("./index.js").Start} */
export async function inspect(nodes, title, intro) {
  const page = document.querySelector("main");
  const { steps = {} } = await getSite();
  if (!page?.isConnected) return;
  const names = [...new Set([...Object.keys(steps), ...SHIPPED])].map((name) => [name]);
  const fields = [
    intro,
    choiceField("step", "Steps", [
      ["", "The site's for an inspection, and those that have failed"],
      ...names,
    ]),
    ownerField(nodes),
    overwriteField(),
  ];
  ask(title, fields, (form) => {
    const step = entered(form, "step");
    const body = { ...asEntered(nodes, form), steps: step ? [step] : [] };
    return rehearse("inspect", body, "This starts the machine from the network, and writes to no disk.");
  });
}

/** @type {import("./index.js").Start} */
export function overrule(nodes, title, intro) {
  const note = "The steps that have failed will no longer keep it from being deployed or allocated.";
  ask(title, intro, () => ({
    verb: "Overrule",
    note,
    run: () => send("overrule", asShown(nodes), "Overruled"),
  }));
}
