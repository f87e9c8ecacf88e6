// What is known of a node: its settings, its hardware, and what is amiss.

import { clearChanges } from "../actions/hardware.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { badge, card, empty, facts, mono, notice, prose, table, tag, when } from "../parts.js";
import { href } from "../router.js";
import { bmc, farEnd, firmware, health, partTables, sectors } from "./hardware.js";

/** @param {Api.NodeView} node */
export function notices(node) {
  const { conflicts, deployment, grant, erase_aborted, outdated } = node;
  const { hardware_changes, identity_warnings, plane_warnings } = node;
  const differences = (outdated?.differences ?? []).map(({ key, before, after }) => ({
    cells: [mono(key), before, after],
  }));
  return [
    differences.length > 0 &&
      notice(
        "warn",
        h("b", null, "Outdated. "),
        "Redeploying it brings these changes.",
        table(["Setting", "It runs", "The site has"], differences),
      ),
    conflicts.map((text) => notice("warn", h("b", null, "Conflict. "), prose(text))),
    deployment?.warnings.map((text) => notice("warn", h("b", null, "Its OS reported: "), text)),
    identity_warnings?.map((text) => notice("warn", h("b", null, "Secrets: "), prose(text))),
    hardware_changes &&
      notice(
        "warn",
        h("b", null, "Its hardware has changed."),
        h(
          "ul",
          null,
          hardware_changes.map((text) => h("li", null, text)),
        ),
        clearChanges(node),
      ),
    plane_warnings?.map((text) => notice("warn", prose(text))),
    erase_aborted &&
      notice("warn", "Its erase was stopped before it finished, so its disks may still hold data."),
    grant &&
      notice(
        "warn",
        h("b", null, "It may erase all data on these disks"),
        ", which ends ",
        when(grant.expires),
        h(
          "ul",
          null,
          grant.destroys.map((disk) => h("li", null, disk)),
        ),
        grant.keeps?.map((disk) => h("p", null, "It leaves alone ", disk)),
      ),
  ];
}

/**
 * Its address, and its devices from the top down.
 * @param {string} subnet
 * @param {Api.PlaneView} plane
 */
function plane(subnet, { ip, boot, bridge, vlan, link_bridge, bond, macs }) {
  const nics = macs.join(", ") || "NICs not known yet";
  const parts = [subnet, bridge, vlan && `VLAN ${vlan}`, link_bridge, bond, nics];
  const address = ip ? mono(ip) : boot ? "its own address" : "no address";
  return h("div", null, address, " ", h("span", "faint", parts.filter(Boolean).join(" · ")));
}

/** @param {Api.NodeView} node */
export function settings(node) {
  /** @type {(key: string, value: string | null) => import("../dom.js").Child} */
  const filter = (key, value) => value && h("a", { href: href("nodes", { [key]: value }) }, value);
  const planes = Object.entries(node.nic).map(([subnet, it]) => plane(subnet, it));
  const { deployment } = node;
  const [vars = [], ownVars = []] = [node.vars, deployment?.vars].map((all) =>
    Object.entries(all ?? {}).map(([name, it]) => h("div", null, mono(`${name} = ${JSON.stringify(it)}`))),
  );
  const known = facts({
    Description: node.description,
    "Allocated to": node.allocation && [
      h("a", { href: href("nodes", { where: `owner=${node.allocation.owner}` }) }, node.allocation.owner),
      node.allocation.key && h("span", "faint", ` under the key ${node.allocation.key}`),
    ],
    Address: node.ip && [mono(node.ip), node.fixed_ip && h("span", "faint", " fixed")],
    Networks: planes.length > 0 && planes,
    MACs: node.macs.map((mac) => h("div", null, mono(mac))),
    Rack: node.rack && [filter("rack", node.rack), node.peer && h("span", "faint", ` with ${node.peer}`)],
    Role: node.role && [
      filter("role", node.role),
      node.role_description && h("p", "faint", node.role_description),
    ],
    Zone: node.zone,
    Cluster: node.cluster && [h("a", { href: href("clusters") }, node.cluster), ` as ${node.cluster_role}`],
    Tags: node.tags.length > 0 && h("div", "row", node.tags.map(tag)),
    Profile: node.profile,
    Identity: node.identity,
    "Kernel arguments": node.cmdline && mono(node.cmdline),
    Vars: vars.length > 0 && vars,
    Layout: node.layout,
    Deployment: deployment && [`${deployment.profile}, started `, when(deployment.started)],
    "Deployed with": ownVars.length > 0 && ownVars,
    "User-data": deployment?.user_data_sha256 && ["SHA-256 ", mono(deployment.user_data_sha256)],
    Evidence: deployment?.evidence,
    Compared: node.outdated?.settings_unknown && "only its profile and image: an older rack deployed it",
    Erased: node.erasures?.map(({ drive, method, check, finished }) =>
      h("div", null, `${drive} by ${method}, `, when(finished), h("p", "faint", check)),
    ),
    Enlisted: node.enlisted && when(node.enlisted),
    "Set by": { file: "the site file", commands: "commands", api: "the API" }[node.owner],
  });
  return card("settings", "Details", null, known);
}

/** @param {Api.Inventory | null} inventory */
export function hardware(inventory) {
  if (!inventory) {
    const advice = "The agent reports the hardware when the machine first starts from the network.";
    return card("inventory", "Inventory", null, empty("nodes", "Never seen", advice));
  }
  const { system, cpu } = inventory;
  const known = facts({
    System: [system.vendor, system.product].filter(Boolean).join(" "),
    Serial: system.serial && mono(system.serial),
    UUID: system.uuid && mono(system.uuid),
    Firmware: `${inventory.firmware.toUpperCase()} on ${inventory.arch}${inventory.secure_boot ? ", with Secure Boot" : ""}`,
    BIOS: inventory.bios && [inventory.bios.version, inventory.bios.date].filter(Boolean).join(" of "),
    BMC: inventory.bmc && bmc(inventory.bmc),
    TPM: inventory.tpm && (inventory.tpm.key ? mono(inventory.tpm.key) : "none"),
    Processor: [
      cpu.model,
      h(
        "p",
        "faint",
        `${count(cpu.sockets, "socket")} · ${count(cpu.cores, "core")} · ${count(cpu.threads, "thread")}`,
      ),
    ],
    Memory: bytes(inventory.memory_bytes),
  });
  const disks = inventory.disks.map((disk) => ({
    cells: [
      [mono(disk.path), disk.by_path && h("div", "faint", disk.by_path)],
      [bytes(disk.size_bytes), sectors(disk)],
      [
        disk.model,
        " ",
        h("span", "faint", disk.removable ? "removable" : disk.rotational ? "HDD" : "SSD"),
        firmware(disk.firmware),
      ],
      disk.serial && mono(disk.serial),
      health(disk),
      [
        disk.bootable ? badge("an OS", "warn") : disk.blank ? "blank" : "not blank",
        disk.volumes && h("div", "faint", disk.volumes.map((mark) => mark.split("_")[1]).join(", ")),
      ],
    ],
  }));
  const nics = inventory.nics.map((nic) => ({
    cells: [
      mono(nic.name),
      mono(nic.mac),
      [nic.driver, nic.usb && h("span", "faint", " USB"), firmware(nic.firmware)],
      nic.pci && mono(nic.pci),
      nic.speed_mbps &&
        (nic.speed_mbps < 1000 ? `${nic.speed_mbps} Mbit/s` : `${nic.speed_mbps / 1000} Gbit/s`),
      badge(nic.link ? "up" : "down"),
      farEnd(nic),
    ],
  }));
  return card(
    "inventory",
    "Inventory",
    null,
    known,
    disks.length > 0
      ? table(["Disk", "Size", "Model", "Serial", "Health", "Holds"], disks)
      : h("p", "padded faint", "It has no disk."),
    table(["NIC", "MAC", "Driver", "PCI", "Speed", "Link", "Switch"], nics),
    partTables(inventory),
  );
}
