// The images, and how far each has come to each rack.

import { offer } from "../actions/offers.js";
import { call, getOverview, getSite, list } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, capital, progress, someOf, sum } from "../format.js";
import { icon } from "../icons.js";
import { badge, empty, heading, keepFilled, meter, notice, prose, table } from "../parts.js";
import { mayChange } from "../session.js";
import { toast } from "../toast.js";

const INTERVAL = 2000;
const KINDS = { kernel: "kernel", disk: "disk image", files: "files" };

/** @type {import("../router.js").View} */
export function showImages(main, _, signal) {
  main.append(heading("Images", "What machines boot, and how far it has come to each rack"));
  keepFilled(main, signal, INTERVAL, async () => {
    /** @type {[Api.ImageView[], Api.Site, Api.RackOverview[]]} */
    const [images, site, racks] = await Promise.all([list("/v1/images"), getSite(), getOverview()]);
    const named = new Set(Object.values(site.profiles).flatMap(imagesOf));
    const missing = [...named].filter((name) => !images.some((image) => image.name === name));
    if (images.length + missing.length === 0) {
      const advice =
        "Begin with `rackctl image build loaders` and `rackctl image build enlist`. Add your own with `rackctl image add`.";
      return h("div", "card", empty("images", "No images yet", advice));
    }
    const rows = images.map((image) => {
      const users = profilesOf(site, image.name);
      const inUse = users.length > 0 && `It is in use by ${someOf(users)}. Change that in the site file.`;
      const cells = [
        h("div", "row", h("b", null, image.name), image.secret && badge("secret", "warn")),
        [KINDS[image.kind], " ", h("span", "faint", image.arch)],
        bytes(sum(parts(image).map(([, blob]) => blob.size))),
        users.length > 0 ? someOf(users) : isBasic(image) ? h("span", "faint", "every boot") : null,
        arrivals(image, racks),
        mayChange() && offer("Remove", () => remove(image), "small quiet danger", inUse),
      ];
      return { key: image.name, cells };
    });
    const absent = missing.map((name) => {
      const advice = h("span", "faint", prose(`Add it with \`rackctl image add ${name}\`.`));
      const title = h("div", "row", h("b", null, name), badge("missing", "bad"));
      return { key: name, cells: [title, null, null, someOf(profilesOf(site, name)), advice, ""] };
    });
    const errors = racks
      .flatMap((rack) => rack.findings)
      .filter((it) => it.severity === "error" && ["images", "loaders", "disk"].includes(it.check))
      .map((it) => notice("bad", prose(`Rack ${it.rack}: ${it.message}. ${capital(it.fix ?? "")}.`)));
    const heads = ["Image", "Kind", "Size", "Used by", "At the racks", ""];
    return [errors, h("div", { class: "card images", key: "images" }, table(heads, [...absent, ...rows]))];
  });
}

/** @param {Api.ImageView} image */
const isBasic = ({ name }) => ["loaders", "enlist", "enlist-arm64"].includes(name);

/** @param {Api.Profile} profile */
const imagesOf = ({ image }) => (typeof image === "string" ? [image] : Object.values(image));

/**
 * @param {Api.Site} site
 * @param {string} name Of an image.
 */
function profilesOf(site, name) {
  const using = Object.entries(site.profiles).filter(([, profile]) => imagesOf(profile).includes(name));
  return using.map(([profile]) => profile);
}

/**
 * @param {Api.ImageView} image
 * @returns {[string, Api.Blob][]}
 */
function parts(image) {
  if (image.kind === "files") return Object.entries(image.files);
  if (image.kind === "disk") return Object.entries({ "disk-index": image.index, "disk-data": image.data });
  const initrds = Object.fromEntries(image.initrds.map((blob, place) => [`initrd${place}`, blob]));
  return Object.entries({ kernel: image.kernel, ...initrds, ...image.files });
}

/**
 * @param {Api.ImageView} image
 * @param {Api.RackOverview[]} racks
 */
function arrivals({ name, secret }, racks) {
  const held = racks.filter((it) => it.images[name]?.files === 0).map((it) => it.rack);
  const silent = racks.filter((it) => it.error).map((it) => it.rack);
  const coming = racks.map(({ rack, images }) => {
    const transfer = Object.hasOwn(images, name) ? images[name] : undefined;
    if (!transfer?.files) return null;
    const bar = meter(transfer.total_bytes, [
      { name: "bytes received", size: transfer.received_bytes, tone: transfer.failed_files ? "bad" : "busy" },
    ]);
    return h(
      "div",
      { class: "arrival", key: rack },
      h("span", "clip", rack),
      bar,
      transfer.failed_files ? badge("cannot be fetched", "bad") : h("span", "faint", progress(transfer)),
    );
  });
  const unsent = held.length === 0 && !coming.some(Boolean);
  const settled = [
    held.length > 0 &&
      h(
        "span",
        "row",
        h("span", { class: "mark good", role: "img", "aria-label": "Whole at" }, icon("good")),
        someOf(held),
      ),
    unsent && h("span", "faint", secret ? "no rack needs it" : "at no rack yet"),
    silent.length > 0 && h("span", "faint", `no word from ${someOf(silent)}`),
  ];
  return [h("div", "row wide", settled), coming];
}

/** @param {Api.ImageView} image */
function remove(image) {
  const { name, version } = image;
  ask(`Remove the image ${name}`, null, () => ({
    verb: "Remove",
    note: isBasic(image)
      ? "Machines cannot boot or enlist without it."
      : "Deployments keep the files that they began with.",
    loses: "This removes, from the region and every rack",
    losses: { [name]: parts(image).map(([part, blob]) => `${part} (${bytes(blob.size)})`) },
    agreed: name,
    run: async () => {
      await call("DELETE", `/v1/images/${encodeURIComponent(name)}`, { body: { if_version: version } });
      toast("good", `Removed ${name}.`);
    },
  }));
}
