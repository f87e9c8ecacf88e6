// Says what came of an action. Good news goes by itself; the rest stays until it is closed.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { explained } from "./parts.js";
import { session } from "./session.js";

const SHOWN_FOR = 4000;
const MOST = 4;

/**
 * @param {"good" | "warn" | "bad"} tone
 * @param {...import("./dom.js").Child} body
 */
export function toast(tone, ...body) {
  const stack = document.getElementById("toasts");
  if (!stack || !session.who) return;
  const close = h(
    "button",
    { type: "button", "aria-label": "Close", onclick: () => shown.remove() },
    icon("close"),
  );
  /** @type {HTMLElement} */
  const shown = h("div", `toast ${tone}`, icon(tone), h("div", null, body), close);
  if (stack.childElementCount >= MOST) (stack.querySelector(".good") ?? stack.firstElementChild)?.remove();
  stack.append(shown);
  if (tone === "good") setTimeout(() => shown.remove(), SHOWN_FOR);
}

/** @param {unknown} error */
export const toastError = (error) => toast("bad", explained(error));
