// What stands around every page, and which page that is.

import { h, patch } from "./dom.js";
import { capital, number } from "./format.js";
import { icon } from "./icons.js";
import { bindKeys, showKeys } from "./keys.js";
import { live } from "./live.js";
import { brand, empty } from "./parts.js";
import { arrive, here, href } from "./router.js";
import { session, signOut } from "./session.js";
import { nextTheme, theme } from "./theme.js";
import { showAudit } from "./views/audit.js";
import { showClusters } from "./views/clusters.js";
import { showImages } from "./views/images.js";
import { showNode } from "./views/node.js";
import { showNodes } from "./views/nodes.js";
import { showOverview } from "./views/overview.js";
import { showSerial } from "./views/serial.js";
import { showStorm } from "./views/storm.js";

/**
 * @type {{
 *   page: string, title: string, letter: string,
 *   icon: import("./icons.js").Icon, view: import("./router.js").View
 * }[]}
 */
const PAGES = [
  { page: "", title: "Overview", letter: "o", icon: "overview", view: showOverview },
  { page: "nodes", title: "Nodes", letter: "n", icon: "nodes", view: showNodes },
  { page: "storm", title: "Boot storm", letter: "b", icon: "storm", view: showStorm },
  { page: "images", title: "Images", letter: "i", icon: "images", view: showImages },
  { page: "clusters", title: "Clusters", letter: "c", icon: "clusters", view: showClusters },
  { page: "audit", title: "Audit log", letter: "l", icon: "audit", view: showAudit },
];

/**
 * @param {HTMLElement} app
 * @param {AbortSignal} signal
 */
export function showShell(app, signal) {
  const nav = h("nav", { "aria-label": "Pages" });
  const offline = h("div", { class: "offline", role: "status" });
  const stage = h("div", "stage");
  app.replaceChildren(h("div", "shell", nav, h("div", "beside", offline, stage)));

  const drawNav = () => patch(nav, navigation(changeTheme));
  const changeTheme = () => {
    nextTheme();
    drawNav();
  };
  let visit = new AbortController();
  const show = () => {
    visit.abort();
    visit = new AbortController();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    const place = arrive();
    const found = PAGES.find((it) => it.page === place.page);
    const main = h("main", { tabindex: -1 });
    stage.replaceChildren(main);
    main.focus();
    document.title = `${place.item || found?.title || "Not found"} · rackd`;
    drawNav();
    const ofItem = place.page === "nodes" ? showNode : place.page === "serial" && showSerial;
    const view = (place.item && ofItem) || found?.view;
    if (view) view(main, place, AbortSignal.any([signal, visit.signal]));
    else main.append(empty("search", "No such page", "Choose one from the list of pages."));
  };
  /** At once, so that the next key meets the new page. @param {string} page */
  const go = (page) => {
    history.pushState(null, "", href(page));
    show();
  };
  const search = () => {
    if (here().page !== "nodes" || here().item) go("nodes");
    /** @type {HTMLInputElement | null} */ (stage.querySelector("input[type=search]"))?.select();
  };

  addEventListener("hashchange", show, { signal });
  live.addEventListener("nodes", drawNav, { signal });
  live.addEventListener("link", () => patch(offline, !live.connected && away()), { signal });
  const jumps = Object.fromEntries(PAGES.map((it) => [`g ${it.letter}`, () => go(it.page)]));
  bindKeys({ ...jumps, "/": search, t: changeTheme, "?": () => showKeys(PAGES) }, signal);
  show();
}

const away = () => [
  icon("warn"),
  h("span", null, "The region does not answer, so this may be out of date. Trying again."),
  h("span", "hint", "After a restart, your browser may need a reload to accept the new certificate."),
];

/** @param {() => void} changeTheme */
function navigation(changeTheme) {
  let waiting = 0;
  for (const node of live.nodes.values()) waiting += Number(node.state === "new");
  const links = PAGES.map((it) =>
    h(
      "a",
      { href: href(it.page), "aria-current": it.page === here().page ? "page" : null },
      icon(it.icon),
      h("span", null, it.title),
      it.page === "nodes" && waiting > 0 && h("b", { title: "Waiting to be accepted" }, number(waiting)),
    ),
  );
  /** @type {(name: import("./icons.js").Icon, text: string, onclick: () => void) => HTMLElement} */
  const tool = (name, text, onclick) =>
    h("button", { type: "button", onclick }, icon(name), h("span", null, text));
  return [
    brand(),
    h("div", "pages", links),
    h(
      "div",
      "tools",
      tool("theme", `${capital(theme())} theme`, changeTheme),
      tool("keys", "Keyboard", () => showKeys(PAGES)),
      tool("out", "Sign out", () => signOut()),
    ),
    h(
      "p",
      "who",
      h("span", "clip", session.who?.actor.replace(/^token /, "")),
      h("span", "tag", session.who?.role),
    ),
  ];
}
