// The cells of one node in the list.

import { accept } from "../actions/index.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { icon } from "../icons.js";
import { badge, button, mono, none } from "../parts.js";
import { nodeHref } from "../router.js";
import { mayChange } from "../session.js";
import { model } from "./search.js";

/** Each is also its cells' class, and what the list can be sorted by. */
export const COLUMNS = {
  name: "Name",
  state: "State",
  address: "Address",
  mac: "MAC",
  role: "Role",
  rack: "Rack",
  hardware: "Hardware",
};

/** @param {Api.Row} node */
export function sizes({ hardware }) {
  if (!hardware) return "";
  return [count(hardware.threads, "CPU"), bytes(hardware.memory_bytes), count(hardware.disks, "disk")].join(
    " · ",
  );
}

/**
 * @param {import("../icons.js").Icon} name
 * @param {string} label
 */
const mark = (name, label) =>
  h("span", { class: `mark ${name}`, role: "img", title: label, "aria-label": label }, icon(name));

/**
 * The grid is one stop for the Tab key, so nothing in a row is another.
 * @param {Api.Row} node
 */
export function cells(node) {
  const accepting =
    node.state === "new" && mayChange() && button("Accept", () => accept([node]), "small primary");
  if (accepting) accepting.tabIndex = -1;
  const use = [node.profile, node.allocation && `for ${node.allocation.owner}`].filter(Boolean).join(" ");
  const contents = {
    name: [
      h("a", { href: nodeHref(node.name), tabindex: -1, class: "clip" }, node.name),
      node.protected && mark("lock", "Protected"),
      node.warnings > 0 && mark("warn", count(node.warnings, "warning")),
    ],
    state: [
      h("span", { title: node.cause }, badge(node.state)),
      accepting || h("span", "clip faint", node.cause ?? use),
    ],
    address: node.ip ? mono(node.ip) : none(),
    mac: mono(node.macs[0]),
    role: [
      h("span", "clip", node.role ?? none()),
      node.tags.length > 0 && h("small", "clip faint", node.tags.join(", ")),
    ],
    rack: h("span", "clip", node.rack ?? none()),
    hardware: node.hardware
      ? [h("span", "clip", model(node)), h("small", "clip faint", sizes(node))]
      : h("span", "faint", "never seen"),
  };
  return Object.entries(contents).map(([name, content]) =>
    h("div", { role: "gridcell", class: name }, content),
  );
}
