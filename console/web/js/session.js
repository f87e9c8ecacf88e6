// Who is signed in. The token stays in this tab's session storage, and in no
// cookie, so the browser never sends it by itself. Open tabs share it.

const KEY = "rackd-token";
/**
 * A random mark that lasts from signing in to signing out. Local storage has the current
 * one, and each tab the one that its token came with. A tab that was on another site
 * heard no message, and finds out by comparing them.
 */
const VISIT = "rackd-visit";
/** How long a new tab waits for another to hand it the token. */
const TABS_TIMEOUT = 200;

export const session = {
  token: "",
  /** @type {Api.Session | null} */
  who: null,
  /** Called with the reason, if it was not the user's wish. */
  onEnd: (/** @type {string} */ _reason) => {},
};

const tabs = new BroadcastChannel("rackd");
tabs.addEventListener("message", ({ data }) => {
  if (data.wanted && session.token && isCurrent()) tabs.postMessage({ token: session.token });
  if (data.ended && session.token) end(data.reason);
});
addEventListener("pageshow", () => session.token && !isCurrent() && end(""));

const isCurrent = () => (sessionStorage.getItem(VISIT) ?? "none") === localStorage.getItem(VISIT);

/** Whether the token may change nodes, images and clusters. */
export const mayChange = () => session.who !== null && session.who.role !== "viewer";

/**
 * The token that this tab had before a reload, or that another tab has.
 * @returns {Promise<string | null>}
 */
export async function earlierToken() {
  if (!isCurrent()) forgetToken();
  return (
    sessionStorage.getItem(KEY) ??
    new Promise((resolve) => {
      tabs.addEventListener("message", ({ data }) => data.token && resolve(data.token));
      tabs.postMessage({ wanted: true });
      setTimeout(resolve, TABS_TIMEOUT, null);
    })
  );
}

/**
 * @param {string} token
 * @param {Api.Session} who
 */
export function begin(token, who) {
  // A reload keeps its mark, even if another tab has signed out meanwhile.
  if (sessionStorage.getItem(KEY) !== token) {
    const visit = localStorage.getItem(VISIT) ?? crypto.randomUUID();
    for (const storage of [localStorage, sessionStorage]) storage.setItem(VISIT, visit);
  }
  sessionStorage.setItem(KEY, token);
  Object.assign(session, { token, who });
}

/** In every tab. */
export function signOut(reason = "") {
  if (!session.token) return;
  localStorage.removeItem(VISIT);
  tabs.postMessage({ ended: true, reason });
  end(reason);
}

export function forgetToken() {
  for (const key of [KEY, VISIT]) sessionStorage.removeItem(key);
}

/** @param {string} reason */
function end(reason) {
  forgetToken();
  Object.assign(session, { token: "", who: null });
  session.onEnd(reason);
}
