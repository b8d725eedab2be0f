// What every view may want to know of the stack, polled once for all of them.

import { getOnce, poll, Refusal, sleep } from "./api.js";
import { moment } from "./format.js";
import { stateOf } from "./states.js";

const LISTED_TURNS = 200; // of what may be 100,000
const EVERY_MS = 1500;
const HIDDEN_EVERY_MS = 5000; // a hidden tab goes on, so that a question can be announced
const SLOW_MS = 4000; // a loop that is silent holds the answer up for 3 s
const REMEDY = "If it was stopped, `perdure up` starts it, and `perdure status` says more.";

/** Dispatches "change". */
export class Stack extends EventTarget {
  /** @type {api.Overview | null} */
  status = null;
  /** @type {api.Page | null} */
  recent = null;
  /** @type {Refusal | null} */
  unlisted = null; // why there is no `recent`
  silence = ""; // why `status` is out of date

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    this.#pollStatus(signal);
    /** Asks for the recent sessions now. */
    this.refresh = poll(() => getOnce("/sessions", {}, signal), {
      everyMs: 3000,
      signal,
      show: (recent) => this.#keep({ recent, unlisted: null }),
      refused: (unlisted) => this.#keep({ unlisted }),
    });
  }

  /** @param {AbortSignal} signal @param {() => void} draw */
  watch(signal, draw) {
    this.addEventListener("change", draw, { signal });
    draw();
  }

  /** With `advice`, nothing that the page shows can be relied on. @returns {{state: State, advice?: string}} */
  get health() {
    const { status, silence } = this;
    if (silence) {
      const asOf = status ? ` This page shows how things stood at ${moment(status.time)}.` : "";
      return { state: ["bad", "No answer"], advice: `${silence}${asOf} ${REMEDY}` };
    }
    if (!status) return { state: ["idle", "Connecting"] };
    for (const worker of status.workers) {
      const state = this.workerState(worker);
      if (state[0] === "good") continue;
      const words = `${worker.name} is ${state[1]}`;
      const advice = `The ${worker.name} worker is ${state[1]}. Open turns are kept. See \`perdure logs ${worker.name}\`.`;
      return { state: [state[0], words], advice: state[0] === "bad" ? advice : undefined };
    }
    return { state: ["good", "All workers up"] };
  }

  /** @param {api.WorkerStatus} worker @returns {State} */
  workerState({ name, state, is_silent }) {
    if (this.silence) return ["idle", "unknown"];
    if (state !== "running") return [state === "failing" ? "bad" : "warn", state];
    return is_silent || (name === "loop" && !this.status?.turns) ? ["bad", "not answering"] : ["good", state];
  }

  /** The open questions, a helper's only as its parent's. */
  get questions() {
    const asking = (this.status?.turns ?? []).filter(({ waiting }) => waiting?.awaits === "permission");
    return asking.filter(({ session }) => !asking.some(({ waiting }) => waiting?.child === session));
  }

  /** By its open turn if it has one, since that is asked about more often. @param {api.Listed} session @returns {State} */
  stateOf({ id, state, waiting, open, updated }) {
    const { turns, open_turns, time = 0 } = this.status ?? {};
    const turn = turns?.find(({ session }) => session === id);
    if (open && !turn && turns && turns.length === open_turns && updated < time - 1) return ["idle", "ended"];
    return this.asKnown(turn ? stateOf("running", turn.waiting) : stateOf(state, waiting));
  }

  /** Nothing is said to run while nobody vouches for it. @param {State} state @returns {State} */
  asKnown(state) {
    const isUnheard = this.silence || this.status?.turns === null;
    return isUnheard && state[0] === "live" ? ["idle", "unknown"] : state;
  }

  /** @param {string} id */
  titleOf(id) {
    return this.recent?.sessions.find((session) => session.id === id)?.title || id;
  }

  /** @param {AbortSignal} signal */
  async #pollStatus(signal) {
    const silence = "Perdure does not answer.";
    let wake = () => {};
    document.addEventListener("visibilitychange", () => wake(), { signal });
    while (!signal.aborted) {
      const slow = setTimeout(() => this.#keep({ silence }), SLOW_MS);
      const news = await getOnce("/status", { turns: LISTED_TURNS }, signal).then(
        (status) => ({ status, silence: "" }),
        (error) => ({ silence: error instanceof Refusal ? error.message.split("\n")[0] : silence }),
      );
      clearTimeout(slow);
      this.#keep(news);
      const woken = new Promise((resolve) => {
        wake = () => resolve(null);
      });
      await Promise.race([woken, sleep(document.hidden ? HIDDEN_EVERY_MS : EVERY_MS)]);
    }
  }

  /** @param {Partial<Pick<Stack, "status" | "recent" | "unlisted" | "silence">>} news */
  #keep(news) {
    Object.assign(this, news).dispatchEvent(new Event("change"));
  }
}
