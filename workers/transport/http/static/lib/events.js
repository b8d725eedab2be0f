// Following a session's events.
//
// A browser allows six connections to a host, over all its tabs, and a stream takes one for good. So a hidden tab gives
// its stream up, only so many others hold one, and the rest connect for a moment at a time. Each goes on from its cursor.

import { isFinal, pathOf, pause, Refusal, send, sleep, untilVisible } from "./api.js";

const SILENCE_MS = 25_000; // a stream has a keep-alive every 10 s
const PLACES = ["perdure.stream.1", "perdure.stream.2", "perdure.stream.3"];
const GLANCE_MS = 200;
const BETWEEN_GLANCES_MS = 800;

/**
 * Shows each event once, through any number of broken connections. Throws a final refusal.
 * @param {api.GET["/sessions/{session}/events"]["parameters"]} span
 * @param {AbortSignal} signal
 * @param {(event: SessionEvent) => void} show
 */
export async function follow(span, signal, show) {
  const path = pathOf("/sessions/{session}/events", { ...span, display: true });
  let last = "";
  for (let failures = 0; !signal.aborted; failures++) {
    const attempt = new AbortController();
    const drop = () => attempt.abort();
    document.addEventListener("visibilitychange", drop, { signal: attempt.signal });
    signal.addEventListener("abort", drop, { signal: attempt.signal });
    const mayStay = span.until === "now" || (await takePlace(attempt.signal));
    try {
      const response = await send(path, { signal: attempt.signal, headers: last ? { "Last-Event-ID": last } : {} });
      failures = 0;
      if (!mayStay) setTimeout(drop, last ? GLANCE_MS : 10 * GLANCE_MS);
      for await (const { id, event, data } of fieldsOf(response, drop)) {
        if (event === "error") throw new Refusal(JSON.parse(data).error);
        last = id;
        try {
          show(/** @type {SessionEvent} */ ({ name: event, data: JSON.parse(data) }));
        } catch (error) {
          reportError(error); // a bug in drawing one event must not pass for a broken connection
        }
      }
      if (span.until === "now") return;
    } catch (error) {
      if (isFinal(error)) throw error;
    } finally {
      drop();
    }
    await (mayStay ? pause(failures) : sleep(BETWEEN_GLANCES_MS));
    await untilVisible();
  }
}

/** Whether one was free. It is held until `signal` aborts. @param {AbortSignal} signal */
async function takePlace(signal) {
  const given = new Promise((resolve) => signal.addEventListener("abort", resolve));
  for (const place of navigator.locks ? PLACES : []) {
    const isOurs = await new Promise((resolve) => {
      navigator.locks.request(place, { ifAvailable: true }, (lock) => {
        resolve(lock !== null);
        return lock && given;
      });
    });
    if (isOurs) return true;
  }
  return false;
}

/** @param {Response} response @param {() => void} onSilence @returns {AsyncGenerator<Record<string, string>>} */
async function* fieldsOf(response, onSilence) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (reader) {
    const watchdog = setTimeout(onSilence, SILENCE_MS);
    const { value, done } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop() ?? "";
    for (const block of blocks) {
      const fields = Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/s, 2)));
      if (fields.data) yield fields;
    }
  }
}
