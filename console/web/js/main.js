// Shows the sign-in page or the console, whichever is due.

import { followNodes } from "./live.js";
import { guardClicks } from "./pointer.js";
import { earlierToken, session } from "./session.js";
import { showShell } from "./shell.js";
import { applyTheme } from "./theme.js";
import { admit, showSignIn } from "./views/sign-in.js";

const app = /** @type {HTMLElement} */ (document.getElementById("app"));

function enter() {
  const visit = new AbortController();
  session.onEnd = (reason) => {
    visit.abort();
    for (const left of document.querySelectorAll("dialog, .toast")) left.remove();
    showSignIn(app, reason, enter);
  };
  followNodes(visit.signal);
  showShell(app, visit.signal);
}

applyTheme();
guardClicks();
const token = await earlierToken();
const refusal = token ? await admit(token) : "";
if (session.who) enter();
else showSignIn(app, refusal, enter);
