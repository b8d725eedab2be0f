// The session API. The token travels in a header, never in a cookie, so no other page can make a request with it.

const TOKEN = "perdure.token";
const PATIENCE_MS = 60_000; // for a request to get through a restart
const SILENCE_MS = 25_000; // a stream has a keep-alive every 10 s
const MAX_PAUSE_MS = 3000;

/** Dispatches "online", "offline" and "unauthorized". */
export const connection = new EventTarget();

export const token = {
  get: () => localStorage.getItem(TOKEN),
  set: (value) => localStorage.setItem(TOKEN, value),
  forget: () => localStorage.removeItem(TOKEN),
};

/** The server's answer to a request, as opposed to no answer. */
export class Refusal extends Error {
  constructor({ type, message }) {
    super(message);
    this.type = type;
  }

  get passing() {
    return this.type === "overloaded" || this.type === "unavailable";
  }
}

const isFinal = (error) => error instanceof Refusal && !error.passing;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const pause = (failures) => sleep(Math.min(100 * 2 ** failures, MAX_PAUSE_MS));
const tell = (what) => connection.dispatchEvent(new Event(what));

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

async function send(path, { headers, ...options } = {}) {
  const used = token.get();
  let response;
  try {
    response = await fetch(`/api${path}`, { ...options, headers: { Authorization: `Bearer ${used}`, ...headers } });
  } catch (error) {
    if (!options.signal?.aborted) tell("offline");
    throw error;
  }
  tell(response.status === 401 && used === (token.get() ?? used) ? "unauthorized" : "online");
  if (response.ok) return response;
  throw new Refusal((await response.json()).error);
}

async function persist(attempt, finalType) {
  const deadline = Date.now() + PATIENCE_MS;
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (isFinal(error) || (finalType && error.type === finalType)) throw error;
      if (Date.now() > deadline) throw new Error("Perdure does not answer. See `perdure status`, then try again.");
    }
    await pause(failures);
  }
}

export const get = (path) => persist(async () => (await send(path)).json());
export const getBlob = (path) => persist(async () => (await send(path)).blob());

/** Every attempt has the same key, so it takes effect once. A refusal of `finalType` is not waited out. */
export function post(path, body, key = newKey(), finalType = "") {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  const options = { method: "POST", headers, body: JSON.stringify(body) };
  return persist(async () => (await send(path, options)).json(), finalType);
}

function visible() {
  if (!document.hidden) return null;
  return new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/** Calls `show` with each answer until `signal` aborts. `failed` is told of refusals. */
export async function poll(path, everyMs, signal, show, failed = () => {}) {
  while (!signal.aborted) {
    const answer = await send(path, { signal })
      .then((response) => response.json())
      .catch((error) => void (error instanceof Refusal && failed(error)));
    if (answer && !signal.aborted) show(answer);
    await sleep(answer ? everyMs : 1000);
    await visible();
  }
}

/** Calls `show(name, data)` once for each event, through any number of broken connections. Throws a final refusal. */
export async function follow(path, signal, show) {
  let last = "";
  for (let failures = 0; !signal.aborted; failures++) {
    // A browser allows a host six connections, so a hidden tab gives its own up, and catches up later.
    const attempt = new AbortController();
    const drop = () => attempt.abort();
    document.addEventListener("visibilitychange", drop, { signal: attempt.signal });
    signal.addEventListener("abort", drop, { signal: attempt.signal });
    try {
      const response = await send(path, { signal: attempt.signal, headers: last ? { "Last-Event-ID": last } : {} });
      failures = 0;
      for await (const { id, event, data } of events(response.body, drop)) {
        if (event === "error") throw new Refusal(JSON.parse(data).error);
        last = id;
        try {
          show(event, JSON.parse(data));
        } catch (error) {
          reportError(error); // a bug in drawing one event must not pass for a broken connection
        }
      }
    } catch (error) {
      if (isFinal(error)) throw error;
    } finally {
      drop();
    }
    await pause(failures);
    await visible();
  }
}

async function* events(body, onSilence) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const watchdog = setTimeout(onSilence, SILENCE_MS);
    const { value, done } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const fields = Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s, 2)));
      if (fields.data) yield fields;
    }
  }
}
