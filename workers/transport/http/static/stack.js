// What every view may want to know of the stack, polled once for all of them.

import { poll } from "./api.js";

export class Stack extends EventTarget {
  status = null;
  sessions = [];

  constructor(signal) {
    super();
    const keep = (news) => Object.assign(this, news).dispatchEvent(new Event("change"));
    poll("/status", 1500, signal, (status) => keep({ status }));
    poll("/sessions?limit=20", 3000, signal, ({ sessions }) => keep({ sessions }));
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
}
