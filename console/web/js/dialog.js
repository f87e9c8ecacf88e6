// Asks before an action. It shows what the action would destroy, and does only that.

import { Refusal } from "./api.js";
import { h, patch } from "./dom.js";
import { clearFaults, markFaults } from "./faults.js";
import { button, explained, notice, prose } from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */

/**
 * @typedef {object} Plan What would happen, with the choices as they stand.
 * @property {string} verb The button's text.
 * @property {(form: FormData) => Promise<unknown>} [run] Absent while a choice is still to be made.
 * @property {Child} [note]
 * @property {Api.TakenDown["destroys"]} [losses]
 * @property {string} [loses] The heading of `losses`.
 * @property {string} [agreed] What must be typed first, where data is lost.
 */

/**
 * @param {string} title
 * @param {...Child} body
 */
function open(title, ...body) {
  const dialog = h("dialog", { "aria-label": title }, h("h2", null, title), body);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * @param {string} title
 * @param {Child} body
 */
export function inform(title, body) {
  const close = button("Close", () => dialog.close());
  /** @type {HTMLDialogElement} */
  const dialog = open(title, h("div", "sheet", body), h("footer", null, close));
  dialog.classList.add("wide");
}

/**
 * @param {string} title
 * @param {Child} fields What the operator reads and chooses first.
 * @param {(form: FormData) => Plan | Promise<Plan>} plan Runs again after each choice.
 */
export function ask(title, fields, plan) {
  const [preview, trouble] = [h("div", "stack"), h("div", { class: "stack", role: "alert" })];
  const confirm = h("button", { type: "submit", class: "button primary", disabled: true }, "Continue");
  const cancel = button("Cancel", () => dialog.close());
  const typed = h("input", { name: "agreed", autocomplete: "off", spellcheck: "false" });
  const sheet = h("fieldset", "sheet", fields, trouble, preview);
  // In the footer, so that it is in sight however far the sheet scrolls.
  const consent = h("div", "consent");
  const form = h("form", null, sheet, h("footer", null, consent, cancel, confirm));
  /** @type {HTMLDialogElement} */
  const dialog = open(title, form);
  if (!form.querySelector("input, select, textarea")) cancel.focus();

  /** @type {Plan | null} */
  let shown = null;
  let asked = 0;
  const arm = () => {
    const unconfirmed = shown?.agreed !== undefined && typed.value.trim() !== shown.agreed;
    confirm.disabled = sheet.disabled || !shown?.run || unconfirmed;
  };
  /** @param {unknown} error */
  const complain = (error) => {
    if (markFaults(form, error)) return;
    patch(trouble, notice("bad", explained(error)));
    trouble.scrollIntoView({ block: "nearest" });
  };
  const replan = async () => {
    const turn = ++asked;
    [shown, typed.value] = [null, ""];
    arm();
    consent.replaceChildren();
    preview.replaceChildren(h("p", "loading", "Checking…"));
    try {
      const planned = await plan(new FormData(form));
      if (turn !== asked) return;
      shown = planned;
      confirm.textContent = planned.verb;
      confirm.className = `button ${planned.losses ? "destroys" : "primary"}`;
      preview.replaceChildren();
      patch(preview, describe(planned));
      if (planned.agreed !== undefined) {
        consent.append(field(["To confirm, type ", h("code", null, planned.agreed)], typed));
      }
      if (planned.losses && !trouble.hasChildNodes()) preview.scrollIntoView({ block: "nearest" });
      arm();
    } catch (error) {
      if (turn !== asked) return;
      preview.replaceChildren();
      complain(error);
    }
  };

  /** Where the focus goes after a refusal that names no field. @type {HTMLElement} */
  let editing = cancel;
  sheet.addEventListener("focusin", ({ target }) => {
    if (target instanceof HTMLElement && target.matches("input, select, textarea")) editing = target;
  });
  typed.addEventListener("input", arm);
  form.addEventListener("change", ({ target }) => {
    if (!(target instanceof Element && target.matches("select, [type=checkbox]"))) return;
    clearFaults(form);
    patch(trouble);
    replan();
  });
  // Once it is sent, closing the dialog would not stop it.
  dialog.addEventListener("cancel", (event) => sheet.disabled && event.preventDefault());
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (!shown?.run || confirm.disabled) return;
    const [chosen, run] = [new FormData(form), shown.run];
    clearFaults(form);
    sheet.disabled = confirm.disabled = cancel.disabled = true;
    confirm.textContent = "Working…";
    patch(trouble);
    try {
      await run(chosen);
      dialog.close();
    } catch (error) {
      sheet.disabled = cancel.disabled = false;
      editing.focus();
      complain(error);
      if (!dialog.isConnected && !(error instanceof Refusal && error.code === "unauthorized")) {
        inform(title, notice("bad", explained(error)));
      }
      replan();
    }
  });
  replan();
}

/** @param {Plan} plan */
function describe({ note, losses, loses }) {
  const lines = Object.entries(losses ?? {}).map(([name, lost]) =>
    h(
      "li",
      null,
      h("b", null, name),
      h(
        "div",
        null,
        lost.map((text) => h("div", null, text)),
      ),
    ),
  );
  return [
    note && h("p", null, typeof note === "string" ? prose(note) : note),
    losses && h("div", "losses", h("h3", null, loses), h("ul", { tabindex: 0, "aria-label": loses }, lines)),
  ];
}

/**
 * @param {Child} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label", "field", h("span", null, label), control);

/**
 * @param {string} name
 * @param {string} label
 * @param {string | null} [value]
 */
export const textField = (name, label, value, placeholder = "") =>
  field(label, h("input", { name, value, placeholder, autocomplete: "off", spellcheck: "false" }));

/**
 * @param {string} name
 * @param {string} label
 * @param {string[][]} choices Each is a value, and its text if that differs.
 */
export const choiceField = (name, label, choices) =>
  field(
    label,
    h(
      "select",
      { name },
      choices.map(([value, text]) => h("option", { value }, text ?? value)),
    ),
  );

/**
 * @param {string} name
 * @param {string} label
 */
export const checkField = (name, label) => h("label", "check", h("input", { type: "checkbox", name }), label);

/**
 * What was entered, or nothing for a field that is empty or absent.
 * @param {FormData} form
 * @param {string} name
 */
export const entered = (form, name) => String(form.get(name) ?? "").trim() || undefined;
