// Says what came of an action. Good news goes by itself. The rest bears its time, and
// stays until it is closed or no longer true.

import { Refusal } from "./api.js";
import { h } from "./dom.js";
import { stamp } from "./format.js";
import { icon } from "./icons.js";
import { keepLooking, live, now } from "./live.js";
import { abridged } from "./more.js";
import { explained } from "./parts.js";
import { session } from "./session.js";

const SHOWN_FOR = 4000;
const MOST = 4;
const LINES = 3;
const LOOK_INTERVAL = 3000;
/** How long a dialog waits for a BMC or a hypervisor. A refusal comes sooner. */
const PATIENCE = 2000;

/**
 * @param {"good" | "busy" | "warn" | "bad"} tone
 * @param {...import("./dom.js").Child} body
 */
export function toast(tone, ...body) {
  const stack = document.getElementById("toasts");
  const close = h(
    "button",
    { type: "button", "aria-label": "Close", onclick: () => shown.remove() },
    icon("close"),
  );
  const time = tone !== "good" && h("p", "faint", stamp(new Date(now()).toISOString()).slice(11));
  /** @type {HTMLElement} */
  const shown = h("div", `toast ${tone}`, icon(tone), abridged(h("div", null, body, time), LINES), close);
  if (!stack || !session.who) return shown;
  if (tone === "good") {
    // The operator has moved on from what was refused.
    for (const refusal of stack.querySelectorAll(".refusal")) refusal.remove();
    setTimeout(() => shown.remove(), SHOWN_FOR);
  }
  if (stack.childElementCount >= MOST) (stack.querySelector(".good") ?? stack.firstElementChild)?.remove();
  stack.append(shown);
  return shown;
}

/**
 * Takes a toast away once its trouble is over, whoever mended it.
 * @param {HTMLElement} shown
 * @param {() => Promise<boolean>} isOver
 */
export function until(shown, isOver) {
  const watch = new AbortController();
  keepLooking(watch.signal, LOOK_INTERVAL, async () => {
    if (shown.isConnected && !(await isOver().catch(() => false))) return;
    shown.remove();
    watch.abort();
  });
}

/** @param {unknown} error */
export function toastError(error) {
  const shown = toast("bad", explained(error));
  shown.classList.add("refusal");
  if (!(error instanceof Refusal && error.code === "unreachable")) return;
  let lost = false;
  until(shown, async () => {
    lost ||= !live.connected;
    return lost && live.connected;
  });
}

/**
 * Waits a moment for `work`. If it takes longer, it goes on under a toast, so that the
 * dialog can close.
 * @param {string} doing Like "Power off: web-1".
 * @param {Promise<unknown>} work
 * @param {() => Promise<boolean>} [isOver] For a failure that comes late.
 */
export async function patiently(doing, work, isOver) {
  const late = new Promise((resolve) => setTimeout(resolve, PATIENCE, true));
  if (!(await Promise.race([work.then(() => false), late]))) return;
  const waiting = toast("busy", `${doing}. This is under way; keep the tab open.`);
  /** @param {unknown} error */
  const fail = (error) => {
    const shown = toast("bad", h("b", null, `${doing} failed. `), explained(error));
    if (isOver) until(shown, isOver);
  };
  work.finally(() => waiting.remove()).catch(fail);
}
