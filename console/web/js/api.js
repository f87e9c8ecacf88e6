// Calls the region, with the token that `session` holds.

import { session, signOut } from "./session.js";

/** Longer than the region holds any GET, so only a dead connection runs into it. */
const GET_TIMEOUT = 45_000;

/** A refusal in the API's one shape, or `unreachable`. */
export class Refusal extends Error {
  /** @param {{ code: string, message: string, problems?: Api.Problem[] }} error */
  constructor({ code, message, problems = [] }) {
    super(message);
    this.code = code;
    this.problems = problems;
  }
}

/**
 * @template T
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} path
 * @param {{ body?: object, token?: string, signal?: AbortSignal }} options
 * @returns {Promise<T>}
 */
export async function call(method, path, { body, token = session.token, signal } = {}) {
  const limits = [signal ?? [], method === "GET" ? AbortSignal.timeout(GET_TIMEOUT) : []].flat();
  const send = async () => {
    const response = await fetch(path, {
      method,
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any(limits),
    });
    return { ok: response.ok, answer: await response.json() };
  };
  // The region closes a connection that has shown no token, perhaps just as it is used.
  const sent = method === "GET" ? send().catch(send) : send();
  const { ok, answer } = await sent.catch(() => {
    const doubt = method === "GET" ? "" : ", so this may or may not have been done";
    throw new Refusal({ code: "unreachable", message: `the region does not answer${doubt}` });
  });
  if (ok) return answer;
  const refusal = new Refusal(answer?.error ?? { code: "internal", message: "what answers is not rackd" });
  if (refusal.code === "unauthorized" && token === session.token) signOut(refusal.message);
  throw refusal;
}

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/**
 * `?a=1&b=2`, without what is empty.
 * @param {Query} query
 */
export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}` : "";
}

/** @type {<T>(path: string, query?: Query, signal?: AbortSignal) => Promise<T>} */
export const get = (path, query = {}, signal = undefined) => call("GET", path + queryText(query), { signal });

/** @type {<T>(path: string, body?: object) => Promise<T>} */
export const post = (path, body) => call("POST", path, { body });

/**
 * Every page of a list.
 * @template T
 * @param {string} path
 * @param {Query} query
 * @returns {Promise<T[]>}
 */
export async function list(path, query = {}) {
  /** @type {T[]} */
  const items = [];
  /** @type {string | null} */
  let cursor = query.cursor ? String(query.cursor) : null;
  do {
    /** @type {Page<T>} */
    const page = await get(path, { ...query, limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

/** @returns {Promise<Api.Site>} */
export const getSite = () => get("/console/data/site");

/** @returns {Promise<Api.RackOverview[]>} */
export const getOverview = () => list("/v1/overview");
