// The session API. The token travels in a header, never in a cookie, so no other page can make a request with it.

import { queryString } from "./address.js";
import { token } from "./storage.js";

const PATIENCE_MS = 60_000; // for a request to get through a restart
const MAX_PAUSE_MS = 3000;
const SETTLED_TIMES = 10; // as long between two polls, at most
const POLL_SHARE = 0.05; // of the time, at most, is spent on one poll's answers

/** Dispatches "unauthorized". */
export const connection = new EventTarget();

/** The server's answer to a request, as opposed to no answer. */
export class Refusal extends Error {
  /** @param {api.Problem} problem */
  constructor({ type, message }) {
    super(message);
    this.type = type;
  }
}

/** Whether asking again would be of no use. @param {unknown} error */
export const isFinal = (error) =>
  error instanceof Refusal && !["overloaded", "unavailable", "stack_stuck"].includes(error.type);

/** @param {number} ms @returns {Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {number} failures */
export const pause = (failures) => sleep(Math.min(100 * 2 ** failures, MAX_PAUSE_MS));

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export async function untilVisible() {
  if (document.hidden)
    await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
}

/** A parameter that the route does not name goes into the query. @param {string} route @param {object} parameters */
export function pathOf(route, parameters) {
  const query = /** @type {import("./address.js").Query} */ ({ ...parameters });
  const path = route.replace(/{(\w+)}/g, (_, name) => {
    const part = encodeURIComponent(`${query[name]}`);
    delete query[name];
    return part;
  });
  for (const [name, value] of Object.entries(query)) if (value === false) query[name] = "false";
  return `/api${path}${queryString(query)}`;
}

/** One attempt. @param {string} path @param {RequestInit} options */
export async function send(path, { headers, ...options } = {}, used = token.get()) {
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${used}`, ...headers } });
  if (response.ok) return response;
  if (response.status === 401 && used === token.get()) connection.dispatchEvent(new Event("unauthorized"));
  // A proxy in between has errors of its own, in a form of its own.
  const type = response.status > 500 ? "unavailable" : "internal";
  const otherwise = { error: { type, message: `The server answered ${response.status}.` } };
  throw new Refusal((await response.json().catch(() => otherwise)).error);
}

/** @template T @param {() => Promise<T>} attempt @returns {Promise<T>} */
export async function persist(attempt) {
  const deadline = Date.now() + PATIENCE_MS;
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (isFinal(error)) throw error;
      if (Date.now() > deadline) throw new Error("Perdure does not answer. See `perdure status`, then try again.");
    }
    await pause(failures);
  }
}

/**
 * @template {keyof api.GET} Route
 * @param {Route} route @param {api.GET[Route]["parameters"]} parameters @param {AbortSignal} [signal]
 * @returns {Promise<api.GET[Route]["answer"]>}
 */
export const getOnce = async (route, parameters, signal) => (await send(pathOf(route, parameters), { signal })).json();

/** @template {keyof api.GET} Route @param {Route} route @param {api.GET[Route]["parameters"]} parameters */
export const get = (route, parameters) => persist(() => getOnce(route, parameters));

/** @param {string} session @param {string} name */
export const getBlob = (session, name) =>
  persist(async () => (await send(pathOf("/sessions/{session}/blobs/{name}", { session, name }))).blob());

/**
 * @template {keyof api.POST} Route
 * @param {Route} route @param {api.POST[Route]["parameters"]} parameters @param {api.POST[Route]["body"]} body
 * @param {string} key
 * @returns {Promise<api.POST[Route]["answer"]>}
 */
export async function postOnce(route, parameters, body, key) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  return (await send(pathOf(route, parameters), { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/**
 * Every attempt has the same key, so it takes effect once.
 * @template {keyof api.POST} Route
 * @param {Route} route @param {api.POST[Route]["parameters"]} parameters @param {api.POST[Route]["body"]} body
 */
export const post = (route, parameters, body, key = newKey()) => persist(() => postOnce(route, parameters, body, key));

/** @template {keyof api.DELETE} Route @param {Route} route @param {api.DELETE[Route]["parameters"]} parameters */
export const remove = (route, parameters, key = newKey()) =>
  persist(() => send(pathOf(route, parameters), { method: "DELETE", headers: { "Idempotency-Key": key } }));

/**
 * Shows each answer until `signal` aborts, and asks less often where answers are slow or have settled. The frame tells
 * of a server that does not answer, so `refused` hears only of refusals. Returns the means to ask again at once.
 * @template T
 * @param {() => Promise<T>} ask
 * @param {object} options
 * @param {number} options.everyMs @param {AbortSignal} options.signal @param {(answer: T) => void} options.show
 * @param {(why: Refusal) => void} [options.refused] @param {(answer: T) => boolean} [options.isSettled]
 */
export function poll(ask, { everyMs, signal, show, refused, isSettled }) {
  let hurry = () => {};
  const run = async () => {
    while (!signal.aborted) {
      const hurried = new Promise((resolve) => {
        hurry = () => resolve(null);
      });
      const began = performance.now();
      let waitMs = 1000;
      try {
        const answer = await ask();
        const fairMs = isSettled?.(answer) ? Infinity : (performance.now() - began) / POLL_SHARE;
        waitMs = Math.min(Math.max(everyMs, fairMs), SETTLED_TIMES * everyMs);
        if (!signal.aborted) queueMicrotask(() => show(answer)); // so that a bug in it does not pass for no answer
      } catch (error) {
        if (error instanceof Refusal && !signal.aborted) refused?.(error);
      }
      await Promise.race([sleep(waitMs), hurried]);
      await untilVisible();
    }
  };
  run();
  return () => hurry();
}
