// Shows the region's problems at the fields of a form that they are about.

import { Refusal } from "./api.js";
import { h } from "./dom.js";
import { capital } from "./format.js";
import { prose } from "./parts.js";

/**
 * A path is either the site file's, like `node.web-1.ip`, or the request's, like `ip`.
 * @param {HTMLFormElement} form
 * @param {Api.Problem} problem
 */
function controlOf(form, { path }) {
  const key = path[path[0] === "node" ? 2 : 0];
  const control = form.elements.namedItem(key ?? "") ?? form.elements.namedItem(`add_${key}`);
  return control instanceof HTMLElement ? control : null;
}

/**
 * A mistake in a field that the page finds by itself.
 * @param {string} name
 * @param {string} message
 * @param {string} fix
 */
export const faultAt = (name, message, fix) =>
  new Refusal({ code: "invalid", message, problems: [{ path: [name], message, fix }] });

/** @param {Element} control */
function unmark(control) {
  control.removeAttribute("aria-invalid");
  for (const fault of control.parentElement?.querySelectorAll(".fault") ?? []) fault.remove();
}

/** @param {HTMLFormElement} form */
export function clearFaults(form) {
  for (const control of form.querySelectorAll("[aria-invalid]")) unmark(control);
}

/**
 * Marks each field that `error` names, until it is edited, and gives the first the focus.
 * @param {HTMLFormElement} form
 * @param {unknown} error
 * @returns {boolean} Whether that says all that the error does.
 */
export function markFaults(form, error) {
  clearFaults(form);
  const problems = error instanceof Refusal ? error.problems : [];
  const marked = problems.filter((problem) => {
    const control = controlOf(form, problem);
    control?.setAttribute("aria-invalid", "true");
    control?.addEventListener("input", () => unmark(control), { once: true });
    // A sentence that begins with what was typed keeps its case.
    const message = problem.message.replace(/^(this|the|it|there|no) /, capital);
    const text = prose(`${message}. ${capital(problem.fix)}.`);
    control?.parentElement?.append(h("small", { class: "fault bad", role: "alert" }, text));
    return control;
  });
  /** @type {HTMLElement | null} */ (form.querySelector("[aria-invalid]"))?.focus();
  return marked.length > 0 && marked.length === problems.length;
}
