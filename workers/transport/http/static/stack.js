// What every view may want to know of the stack, polled once for all of them.

import { get, poll } from "./api.js";

const RECENT = "/sessions?limit=20";
const STATUS = "/status?turns=200"; // of what may be 100,000
const STATES = {
  permission: ["warn", "needs you"],
  key: ["warn", "needs a key"],
  model: ["warn", "waiting"],
};

/** The tone and the words of an open turn's badge, by what it waits for, if anything. */
export const turnState = (awaits) => (awaits ? (STATES[awaits] ?? ["idle", "waiting"]) : ["live", "running"]);

export class Stack extends EventTarget {
  status = null;
  sessions = [];

  constructor(signal) {
    super();
    poll(STATUS, 1500, signal, (status) => this.#keep({ status }));
    poll(RECENT, 3000, signal, ({ sessions }) => this.#keep({ sessions }));
  }

  /** Ahead of the next poll, which also makes up for a failure here. */
  refresh() {
    get(RECENT).then(
      ({ sessions }) => this.#keep({ sessions }),
      () => {},
    );
  }

  watch(signal, draw) {
    this.addEventListener("change", () => draw(this), { signal });
    draw(this);
  }

  /** The tone and the words of a badge, if the listed session has an open turn. */
  stateOf({ id, open }) {
    const turns = this.status?.turns;
    const turn = turns?.find(({ session }) => session === id);
    if (turn) return turnState(turn.waiting?.awaits);
    return open && turns?.length < this.status?.open_turns && ["idle", "open"];
  }

  titleOf(id) {
    return this.sessions.find((session) => session.id === id)?.title || id;
  }

  #keep(news) {
    Object.assign(this, news).dispatchEvent(new Event("change"));
  }
}
