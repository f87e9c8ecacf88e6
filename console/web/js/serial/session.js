// A session at a node's serial console: one call always waits for the screen, and others type.

import { call, post, Refusal } from "../api.js";
import { session } from "../session.js";

const INPUT_CHARS = 1024;
/** Before input that was not taken, or a call that failed, is sent again. */
const PAUSE = 250;
/** The rack keeps a silent session for so long. */
const IDLE = 60_000;

const pause = () => new Promise((resolve) => setTimeout(resolve, PAUSE));

/**
 * @typedef {object} Listener
 * @property {(output: Api.ConsoleOutput) => void} output
 * @property {(error: Refusal) => void} away The call is being tried again.
 */

/**
 * @param {string} node
 * @param {boolean} force
 * @param {AbortSignal} signal Closes the session.
 * @param {Listener} listener
 */
export async function openSession(node, force, signal, listener) {
  /** @type {Api.ConsoleSession} */
  const opened = await post(`/v1/nodes/${encodeURIComponent(node)}/console`, { force });
  const path = `/v1/nodes/${opened.node_id}/console/exchange`;
  /** @type {string[]} */
  let unsent = [];
  let [sequence, sending] = [0, false];

  /**
   * @param {object} fields
   * @returns {Promise<Api.ConsoleOutput>}
   */
  async function exchange(fields) {
    const began = performance.now();
    for (;;) {
      try {
        return await call("POST", path, { body: { session: opened.session, ...fields }, signal });
      } catch (error) {
        const passes = error instanceof Refusal && ["unavailable", "unreachable"].includes(error.code);
        if (signal.aborted || !passes || performance.now() - began > IDLE) throw error;
        listener.away(error);
        await pause();
      }
    }
  }

  async function send() {
    while (unsent.length > 0) {
      const fields = { input: unsent.splice(0, INPUT_CHARS).join(""), sequence: ++sequence };
      let output = await exchange(fields);
      while (!output.typed && output.state === "connected")
        output = await pause().then(() => exchange(fields));
      // Keys that were pressed at a dead port must not reach its next boot.
      if (!output.typed) unsent = [];
    }
  }

  return {
    /** Ends with the session. */
    async follow() {
      try {
        for (let after = 0, state = ""; state !== "ended"; ) {
          const output = await exchange({ after, screen: true });
          listener.output(output);
          [after, state] = [output.next, output.state];
        }
      } finally {
        // One that cannot be closed ends by itself.
        if (session.token) post(path, { session: opened.session, close: true }).catch(() => {});
      }
    },
    /** @param {string} text */
    async type(text) {
      unsent = unsent.concat([...text]);
      if (sending) return;
      sending = true;
      // The call that waits for the screen meets the same failure, and tells of it.
      await send().catch(() => {});
      sending = false;
    },
  };
}
