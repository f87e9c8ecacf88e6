// A node's power. Its BMC is asked when the page opens and when the node has
// news, never on a timer, since BMCs are slow and easily upset.

import { bmcButtons } from "../actions/hardware.js";
import { offer, sift } from "../actions/offers.js";
import { compose, decompose, power } from "../actions/power.js";
import { ref } from "../actions/send.js";
import { post } from "../api.js";
import { h } from "../dom.js";
import { capital, count } from "../format.js";
import { badge, button, card, facts, mono, prose } from "../parts.js";
import { mayChange } from "../session.js";
import { toastError } from "../toast.js";

/** @param {Api.NodeView} node */
const hasSwitch = (node) => node.power_driver !== null && node.power_driver !== "manual";

/**
 * @param {() => void} redraw Called when the BMC has answered.
 * @returns {(node: Api.NodeView, lastEvent: number) => HTMLElement}
 */
export function powerCard(redraw) {
  /** @type {{ power: string, error: string | null } | null} */
  let report = null;
  let [askedAt, asking] = [-1, false];

  /** @param {Api.NodeView} node */
  async function look(node) {
    asking = true;
    try {
      /** @type {Api.PowerReport[]} */
      const reports = await post("/v1/power/status", { nodes: [ref(node)] });
      report = reports[0] ?? null;
    } catch (error) {
      report = { power: "unknown", error: error instanceof Error ? error.message : null };
    }
    asking = false;
    redraw();
  }

  return (node, lastEvent) => {
    const answers = bmcButtons(node);
    if (!hasSwitch(node)) {
      const advice = "It is switched by hand. Give it or its role a `power` driver in the site file.";
      return card(
        "power",
        "Power",
        null,
        h("p", "padded faint", prose(node.bmc?.warning ? capital(node.bmc.warning) : advice)),
        answers.length > 0 && h("footer", "row", answers),
      );
    }
    if (askedAt !== lastEvent && !asking) {
      askedAt = lastEvent;
      look(node);
    }
    const { vm } = node;
    const switches = Object.entries({ on: "On", off: "Off", cycle: "Cycle" }).map(([action, label]) =>
      button(label, () => power([node], `Power ${action}: ${node.name}`, null, action), "small"),
    );
    const making = vm && [
      button("Compose", () => compose(node).catch(toastError), "small"),
      offer("Decompose", () => decompose(node, vm), "small danger", sift("decompose", [node]).reasons[0]),
    ];
    return card(
      "power",
      "Power",
      report ? badge(report.power) : h("span", "faint", "asking…"),
      facts({
        Driver: node.power_driver,
        "Network boot": node.power_boot && { pxe: "PXE", media: "virtual media" }[node.power_boot],
        BMC: node.bmc?.address && [
          mono(node.bmc.address),
          node.bmc.reported && h("span", "faint", " as its machine reported"),
        ],
        User: node.bmc?.user,
        Warning: node.bmc?.warning && prose(node.bmc.warning),
        VM: vm && `${[count(vm.cpus, "CPU"), vm.memory, ...vm.disks].join(", ")} on ${vm.host}`,
        Firmware: vm?.firmware,
        Trouble: report?.error && prose(report.error),
      }),
      h(
        "footer",
        "row",
        mayChange() && [switches, making, answers],
        mayChange() &&
          node.power_driver !== "webhook" &&
          h("a", { class: "button small", href: `#/serial/${node.name}` }, "Serial console"),
        button("Ask again", () => look(node), "small quiet looks"),
      ),
    );
  };
}
