// What every view may want to know of the stack, polled once for all of them.

import { get, poll } from "./api.js";

const RECENT = "/sessions?limit=20";

export class Stack extends EventTarget {
  status = null;
  sessions = [];

  constructor(signal) {
    super();
    poll("/status", 1500, signal, (status) => this.#keep({ status }));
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

  /** The tone and the words of a badge, if the session has an open turn. */
  stateOf(id) {
    const turn = this.status?.turns?.find(({ session }) => session === id);
    return turn && (turn.doing === "permission" ? ["warn", "needs you"] : ["live", "running"]);
  }

  titleOf(id) {
    return this.sessions.find((session) => session.id === id)?.title || id;
  }

  #keep(news) {
    Object.assign(this, news).dispatchEvent(new Event("change"));
  }
}
