// The parts of a node's inventory: memory, cards, firmware, health and cables.

import { h } from "../dom.js";
import { bytes } from "../format.js";
import { badge, mono, table } from "../parts.js";

/** @param {string | null | undefined} version */
export const firmware = (version) => version && h("div", "faint", `firmware ${version}`);

/** @param {Api.Bmc} bmc */
export const bmc = ({ ip, dhcp, mac, firmware: version }) => [
  ip ? mono(ip) : "no address",
  dhcp && h("span", "faint", " by DHCP"),
  mac && h("div", null, mono(mac)),
  firmware(version),
];

/** @param {Api.Disk} disk */
export const health = ({ health }) =>
  health && [
    badge(
      health.state,
      /** @type {const} */ ({ good: "good", warning: "warn", failing: "bad" })[health.state],
    ),
    health.reason && h("div", "faint", health.reason),
    typeof health.used_percent === "number" && h("div", "faint", `${health.used_percent}% worn`),
  ];

/** @param {Api.Disk} disk */
export function sectors({ sector_bytes: logical, physical_sector_bytes: physical }) {
  const both = physical && physical !== logical ? `${logical}/${physical}` : logical;
  return logical ? h("div", "faint", `${both}-byte sectors`) : null;
}

/** @param {Api.Nic} nic */
export const farEnd = ({ lldp }) =>
  lldp && [
    lldp.switch,
    h(
      "div",
      "faint",
      [lldp.port, lldp.vlan && `VLAN ${lldp.vlan}`, lldp.description].filter(Boolean).join(" · "),
    ),
  ];

/** @param {Api.Inventory} inventory */
export function partTables({ memory_modules = [], pci = [] }) {
  const modules = memory_modules.map(({ slots, size_bytes, kind, speed_mts, vendor, part }) => ({
    cells: [
      `${slots.length} × ${bytes(size_bytes)}`,
      [kind, speed_mts && `${speed_mts} MT/s`].filter(Boolean).join(", ") || null,
      [vendor, part].filter(Boolean).join(" ") || null,
      slots.join(", "),
    ],
  }));
  const cards = pci.map(({ addresses, kind, vendor, id }) => ({
    cells: [`${addresses.length} × ${kind === "gpu" ? "GPU" : kind}`, vendor, mono(id), addresses.join(", ")],
  }));
  return [
    modules.length > 0 && table(["Memory", "Type", "Part", "Slots"], modules),
    cards.length > 0 && table(["PCI device", "Vendor", "Id", "Addresses"], cards),
  ];
}
