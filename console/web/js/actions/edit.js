// The actions that change a node's settings.

import { ask, checkField, choiceField, entered, textField } from "../dialog.js";
import { h } from "../dom.js";
import { offersOf } from "./offers.js";
import { asShown, profileChoices, send } from "./send.js";

/** @type {import("./index.js").Start} */
export function acceptAs(nodes, title) {
  const fields = [
    textField("name", "Name", nodes[0]?.name),
    h(
      "div",
      "pair",
      textField("role", "Role", null, "none"),
      textField("ip", "Address", null, "from the pool"),
    ),
  ];
  /** @param {FormData} form */
  const run = (form) => {
    const [name, role, ip] = ["name", "role", "ip"].map((key) => entered(form, key));
    return send("accept", { ...asShown(nodes), name, role, ip }, "Accepted");
  };
  ask(title, fields, () => ({ verb: "Accept", run }));
}

/** @param {Api.NodeView} node */
function powerFields({ bmc }) {
  return [
    h(
      "div",
      "pair",
      choiceField("driver", "BMC", [
        ["", "As it is"],
        ["redfish", "Redfish"],
        ["ipmi", "IPMI"],
      ]),
      textField("address", "BMC address", null, bmc?.address ?? "as its machine reports"),
    ),
    h(
      "div",
      "pair",
      textField("user", "BMC user", null, bmc?.user ?? "none"),
      textField("secret", "Name of its password's secret", null, bmc?.secret ?? "none"),
    ),
  ];
}

/** @param {FormData} form */
function powerSettings(form) {
  const [driver, address, user, secret] = ["driver", "address", "user", "secret"].map((key) =>
    entered(form, key),
  );
  const given = driver || address || user || secret;
  return given && { driver, address, user, password: secret && { secret } };
}

/** @type {import("./index.js").Start} */
export async function edit(nodes, title, intro) {
  const only = nodes.length === 1 ? nodes[0] : undefined;
  const profiles = await profileChoices();
  if (!profiles) return;
  // A row of the list does not have it.
  const whole = only && "nic" in only ? only : undefined;
  const blank = only ? "none" : "as it is";
  const fields = [
    intro,
    only &&
      h(
        "div",
        "pair",
        textField("name", "Name", only.name),
        textField("ip", "Fixed address", only.fixed_ip ? only.ip : null, "none"),
      ),
    h(
      "div",
      "pair",
      textField("role", "Role", only?.role, blank),
      textField("zone", "Zone", only?.zone, blank),
    ),
    h(
      "div",
      "pair",
      textField("add_tags", "Add tags", null, "stage=prod, gpu"),
      textField("remove_tags", "Remove tags", null, only?.tags.join(", ")),
    ),
    h(
      "div",
      "pair",
      choiceField("profile", "Profile", [["", "As it is"], ["-", "Its role's"], ...profiles]),
      choiceField("protected", "Protection", [
        ["", "As it is"],
        ["true", "Protected"],
        ["false", "Not protected"],
      ]),
    ),
    whole && textField("description", "Description", whole.description, "none"),
    whole && !whole.vm && powerFields(whole),
    only?.old_ips[0] &&
      checkField("old_ips", `Free old addresses: nothing uses ${only.old_ips.join(" or ")} any more`),
  ];
  /** @param {FormData} form */
  const run = (form) => {
    const [name, ip, role, zone, profile, shield] = [
      "name",
      "ip",
      "role",
      "zone",
      "profile",
      "protected",
    ].map((key) => entered(form, key));
    /** @param {string} key */
    const tags = (key) =>
      entered(form, key)
        ?.split(/[\s,]+/)
        .filter(Boolean);
    const description = entered(form, "description");
    const unset = [
      whole?.description && !description && "description",
      only?.role && !role && "role",
      only?.zone && !zone && "zone",
      profile === "-" && "profile",
      only?.fixed_ip && !ip && "ip",
      form.has("old_ips") && "old_ips",
    ];
    const body = {
      ...asShown(nodes),
      name,
      ip,
      role,
      zone,
      description,
      power: powerSettings(form),
      profile: profile === "-" ? undefined : profile,
      protected: shield && shield === "true",
      add_tags: tags("add_tags"),
      remove_tags: tags("remove_tags"),
      unset: unset.filter(Boolean),
    };
    return send("set", body, "Changed", shield === "true");
  };
  const busy = nodes.filter((node) => offersOf(node)?.protecting_stops_job);
  ask(title, fields, (form) => {
    if (busy.length === 0 || entered(form, "protected") !== "true") return { verb: "Save", run };
    const lost = (/** @type {AnyNode} */ node) =>
      node.state === "inspecting"
        ? "its inspection"
        : node.state === "releasing"
          ? "its erase"
          : "its install";
    return {
      verb: "Stop it and protect",
      note: "A disk that is being written stays half written.",
      loses: "Protecting stops",
      losses: Object.fromEntries(busy.map((node) => [node.name, [lost(node)]])),
      run,
    };
  });
}
