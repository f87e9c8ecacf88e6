// The keys that work everywhere, and the list of them all.

import { inform } from "./dialog.js";
import { h } from "./dom.js";
import { mayChange } from "./session.js";

/** How long `g` waits for the letter of a page. */
const CHORD = 1500;

/**
 * Whether a key is a shortcut, and not meant for a field, a dialog or the browser.
 * @param {KeyboardEvent} event
 */
export function isShortcut(event) {
  const field = "input:not([type=checkbox]), select, textarea";
  const typing = event.target instanceof Element && event.target.matches(field);
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  return !(typing || modified || event.defaultPrevented || document.querySelector("dialog"));
}

/**
 * @param {Record<string, () => void>} bindings By key, or by two like `g n`.
 * @param {AbortSignal} signal
 */
export function bindKeys(bindings, signal) {
  let chordUntil = 0;
  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    if (!isShortcut(event)) return;
    const name = event.timeStamp < chordUntil ? `g ${event.key}` : event.key;
    chordUntil = name === "g" ? event.timeStamp + CHORD : 0;
    // The letter after `g` must not reach a page, where `a` accepts.
    if (bindings[name] || name.startsWith("g ")) event.preventDefault();
    bindings[name]?.();
  };
  document.addEventListener("keydown", onKey, { signal, capture: true });
}

/** @param {{ letter: string, title: string }[]} pages */
export function showKeys(pages) {
  /** @type {(title: string, keys: string[][]) => HTMLElement} */
  const group = (title, keys) =>
    h(
      "section",
      null,
      h("h3", null, title),
      keys.map(([does, ...pressed]) =>
        h(
          "p",
          null,
          h("span", null, does),
          pressed.map((key) => h("kbd", null, key)),
        ),
      ),
    );
  const anywhere = [
    ...pages.map((page) => [page.title, "g", page.letter]),
    ["Search the nodes", "/"],
    ["Light, dark or system", "t"],
    ["This list", "?"],
  ];
  const moving = [
    ["Next", "j"],
    ["Previous", "k"],
    ["First, last", "Home", "End"],
    ["Open", "Enter"],
    ["Reverse the order", "r"],
  ];
  const changing = [
    ["Select", "x"],
    ["Select all that match", "*"],
    ["Select none", "Esc"],
    ["Accept", "a"],
    ["To the actions", "Tab"],
  ];
  const inList = group("In the list of nodes", mayChange() ? [...moving, ...changing] : moving);
  inform("Keyboard", h("div", "shortcuts", group("Anywhere", anywhere), inList));
}
