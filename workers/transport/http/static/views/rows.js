// A row in a list of sessions, or of other things that have a state.

import { addressOf } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { ago, moment, plural } from "../lib/format.js";
import { badge } from "../lib/widgets.js";

/** @typedef {{href: string, title: string, note: string, state: State, when: string}} Row */

/** @param {api.Listed} session @param {import("../lib/stack.js").Stack} stack @returns {Row} */
export function sessionSummary(session, stack) {
  const { id, title, turns, updated, chat, parent, routine, reason, queued, waiting } = session;
  const why = session.state === "waiting" ? `waiting ${reason}` : reason;
  const until = waiting?.until && `until ${moment(waiting.until)}`;
  const kind = [routine && `routine ${routine}`, chat && "chat", parent && "helper", queued && `${queued} queued`];
  return {
    href: addressOf(`sessions/${id}`),
    title: title || "New session",
    note: (why ? [why, until, ...kind] : [id, plural(turns, "turn"), ...kind]).filter(Boolean).join(" · "),
    state: stack.stateOf(session),
    when: ago(updated),
  };
}

/** @param {Row} row @param {Child} [button] */
export function listRow({ href, title, note, state, when }, button) {
  const about = h("span.about", h("b", title), h("small", { title: note }, note));
  return h(".row", h("a", { href }, about, badge(...state), when && h("small.when", when)), button);
}
