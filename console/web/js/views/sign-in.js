// Asks for a token. It calls the region only once it has one.

import { call, Refusal } from "../api.js";
import { field } from "../dialog.js";
import { h, patch } from "../dom.js";
import { capital } from "../format.js";
import { brand, notice } from "../parts.js";
import { begin, forgetToken, session } from "../session.js";

/**
 * Signs in, if the region knows the token.
 * @param {string} token
 * @returns {Promise<string>} Why not, if not.
 */
export async function admit(token) {
  if (!/^[!-~]+$/.test(token)) return "a token is one word, which begins with rackd_";
  try {
    begin(token, await call("GET", "/console/data/session", { token }));
    return "";
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.code === "unauthorized") forgetToken();
    const reload = error.code === "unreachable" ? ". If it has restarted, reload this page" : "";
    return error.message + reload;
  }
}

/**
 * @param {HTMLElement} app
 * @param {string} reason Why the last token did not do.
 * @param {() => void} enter
 */
export function showSignIn(app, reason, enter) {
  const trouble = h("div", { class: "stack", role: "alert" });
  // The page itself says how to make a token.
  const complain = (/** @type {string} */ text) =>
    patch(trouble, text && notice("bad", `${capital(text.replace(/; `rackctl.*/, ""))}.`));
  const token = h("input", {
    id: "token",
    type: "password",
    required: true,
    placeholder: "rackd_…",
    autocomplete: "current-password",
  });
  const submit = h("button", { type: "submit", class: "button primary" }, "Sign in");
  /** @param {SubmitEvent} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    complain(await admit(token.value.trim()));
    submit.disabled = false;
    if (session.who) enter();
    else token.select();
  };
  const form = h(
    "form",
    { class: "card", onsubmit },
    h("h1", null, "Sign in"),
    trouble,
    field("Token", token),
    submit,
  );
  const help = h(
    "div",
    "help",
    h("p", null, "To make a token, run this on the region:"),
    h("pre", null, "rackctl token create --role operator \\\n  --name $USER --expires 12h"),
  );
  document.title = "Sign in · rackd";
  app.replaceChildren(h("main", "sign-in", brand(), form, help));
  complain(reason);
  token.focus();
}
