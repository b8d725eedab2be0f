// Messages that the server has yet to acknowledge. Each is stored with its key before it is sent, and is tried until it
// is taken or refused, whichever view is open and through a reload. So none is lost, and none runs twice.

import { isFinal, newKey, pause, postOnce, Refusal } from "./api.js";
import { load, save } from "./storage.js";

const GIVEN_UP = "It is no longer being sent, but may have arrived. With “Try again” it still runs only once.";
const IMAGES_LOST = "Its images were too large to keep through a reload. It may have arrived with them.";

/** Dispatches "change", and "created" with the id of a session that a message has begun. */
export class Outbox extends EventTarget {
  /** @type {Outgoing[]} */
  messages = load(sessionStorage, "outbox", []);
  /** @type {Set<string>} */
  #busy = new Set(); // the sessions that are being sent to, since each gets its messages in order
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    this.#signal = signal;
    addEventListener("beforeunload", (event) => this.messages.length && event.preventDefault(), { signal });
    this.#changed();
  }

  /** @param {Omit<Outgoing, "key">} message */
  add(message) {
    this.messages.push({ ...message, key: newKey() });
    this.#changed();
  }

  /** @param {Outgoing} message */
  giveUp(message) {
    message.trouble = GIVEN_UP;
    this.#changed();
  }

  /** @param {Outgoing} message */
  tryAgain(message) {
    Object.assign(message, { trouble: "", isRefused: false });
    this.#changed();
  }

  /** @param {Outgoing} message */
  remove(message) {
    this.messages = this.messages.filter((other) => other !== message);
    this.#changed();
  }

  #changed() {
    if (this.#signal.aborted) return;
    if (!save(sessionStorage, "outbox", this.messages)) {
      const light = this.messages.map((one) =>
        one.images.length ? { ...one, images: [], trouble: IMAGES_LOST } : one,
      );
      save(sessionStorage, "outbox", light);
    }
    for (const message of this.messages) if (!message.trouble && !this.#busy.has(message.session)) this.#send(message);
    this.dispatchEvent(new Event("change"));
  }

  /** @param {Outgoing} message */
  async #send(message) {
    this.#busy.add(message.session);
    for (let failures = 0; !message.trouble && !this.#signal.aborted; failures++) {
      try {
        const session = await deliver(message);
        this.messages = this.messages.filter((other) => other !== message);
        if (!message.session) this.dispatchEvent(new CustomEvent("created", { detail: session }));
        break;
      } catch (error) {
        // A full queue may stay so for days.
        const mustStop = error instanceof Refusal && (isFinal(error) || error.type === "overloaded");
        if (mustStop) Object.assign(message, { trouble: error.message, isRefused: isFinal(error) });
        else await pause(failures);
      }
    }
    this.#busy.delete(message.session);
    this.#changed();
  }
}

/** Returns the id of its session. @param {Outgoing} message */
async function deliver({ key, session, content, images, run, until, create }) {
  if (create) {
    const { workspace, model } = create;
    session = (await postOnce("/sessions", {}, { workspace, model }, create.key)).id;
  }
  if (run) {
    try {
      await postOnce("/sessions/{session}/steer", { session }, { content, images, run }, key);
      return session;
    } catch (error) {
      // The turn has just ended, so these words begin the next.
      if (!(error instanceof Refusal && error.type === "no_such_run")) throw error;
    }
  }
  await postOnce("/sessions/{session}/prompt", { session }, { content, images, until, queue: true }, key);
  return session;
}
