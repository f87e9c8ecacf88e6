// Who is signed in. The token stays in this tab's session storage, and in no
// cookie, so the browser never sends it by itself. Open tabs share it.

const KEY = "rackd-token";
/** How long a new tab waits for another to hand it the token. */
const TABS_PATIENCE = 200;

export const session = {
  token: "",
  /** @type {Api.Session | null} */
  who: null,
  /** Called with the reason, if it was not the user's wish. */
  onEnd: (/** @type {string} */ _reason) => {},
};

const tabs = new BroadcastChannel("rackd");
tabs.addEventListener("message", ({ data }) => {
  if (data.wanted && session.token) tabs.postMessage({ token: session.token });
  if (data.ended && data.ended === session.token) end(data.reason);
});

/** Whether the token may change nodes, images and clusters. */
export const mayChange = () => session.who !== null && session.who.role !== "viewer";

/**
 * The token that this tab had before a reload, or that another tab has.
 * @returns {Promise<string | null>}
 */
export async function earlierToken() {
  return (
    sessionStorage.getItem(KEY) ??
    new Promise((resolve) => {
      tabs.addEventListener("message", ({ data }) => data.token && resolve(data.token));
      tabs.postMessage({ wanted: true });
      setTimeout(resolve, TABS_PATIENCE, null);
    })
  );
}

/**
 * @param {string} token
 * @param {Api.Session} who
 */
export function begin(token, who) {
  sessionStorage.setItem(KEY, token);
  Object.assign(session, { token, who });
}

/** In every tab that has the same token. */
export function signOut(reason = "") {
  if (!session.token) return;
  tabs.postMessage({ ended: session.token, reason });
  end(reason);
}

export const forgetToken = () => sessionStorage.removeItem(KEY);

/** @param {string} reason */
function end(reason) {
  forgetToken();
  Object.assign(session, { token: "", who: null });
  session.onEnd(reason);
}
