// Every session, by age, by state or by its words. The server does the looking, and the address keeps the filter.

import { addressOf, keepInAddress } from "../lib/address.js";
import { getOnce, poll } from "../lib/api.js";
import { fill, h, relist } from "../lib/dom.js";
import { page, problem, select, whenTyped } from "../lib/widgets.js";
import { listRow, sessionSummary } from "./rows.js";
import { withStarter } from "./starter.js";

const MAX_FOUND = 200;
const STATES = {
  "": "Any state",
  running: "Running",
  waiting: "Waiting",
  "running,waiting": "Running or waiting",
  "failed,unfinished": "Failed or unfinished",
  done: "Done",
  cancelled: "Cancelled",
};

/** @typedef {{session: api.Listed, turn?: number, excerpt?: string}} Entry */

/** @param {Visit} visit */
export function sessionsView(visit) {
  return withStarter(visit, new SessionList(visit).node);
}

class SessionList {
  #visit;
  #search;
  #state;
  #list = h(".card.list");
  #note = h("p.empty");
  #older = h("a.button.more", "Older sessions");
  #looking = new AbortController();
  /** @type {Entry[]} */
  #entries = [];
  #returnTo = Number(history.state?.top) || 0; // where the reader was before Back

  /** @param {Visit} visit */
  constructor(visit) {
    const { query, signal, stack } = visit;
    this.#visit = visit;
    const attributes = { type: "search", placeholder: "Search what was said and done", value: query.get("search") };
    this.#search = h("input.wide", { "aria-label": "Search", "data-main-field": true, ...attributes });
    this.#state = select("State", STATES, query.get("state") ?? "");
    this.node = page("Sessions", [this.#state, this.#search], this.#list, this.#note, this.#older);
    this.node.addEventListener("click", () => history.replaceState({ top: this.node.scrollTop }, ""));
    const keep = () => keepInAddress({ search: this.#search.value, state: this.#state.value });
    for (const field of [this.#search, this.#state]) field.addEventListener("input", keep);
    whenTyped([this.#search, this.#state], signal, () => this.#look(""));
    this.#look(query.get("cursor") ?? "");
    stack.watch(signal, () => this.#drawRows());
  }

  /** @param {string} cursor */
  #look(cursor) {
    this.#looking.abort();
    this.#looking = new AbortController();
    const signal = AbortSignal.any([this.#visit.signal, this.#looking.signal]);
    const { stack } = this.#visit;
    const text = this.#search.value.trim();
    const state = this.#state.value;
    this.#show([], "Looking…");
    /** @param {unknown} why */
    const refused = (why) => fill(this.#note, problem(why));
    /** @param {api.Page} found */
    const show = (found) => this.#showPage(found);
    if (text) {
      const ask = () => getOnce("/search", { text, limit: MAX_FOUND }, signal);
      poll(ask, {
        everyMs: 1000,
        signal,
        refused,
        show: (all) => this.#showFound(all),
        isSettled: (all) => all.complete,
      });
    } else if (state || cursor) {
      poll(() => getOnce("/sessions", { state, cursor }, signal), { everyMs: 3000, signal, refused, show });
    } else {
      stack.refresh();
      stack.watch(signal, () => (stack.unlisted ? refused(stack.unlisted) : stack.recent && show(stack.recent)));
    }
  }

  /** @param {api.Findings} findings */
  #showFound({ found, complete }) {
    const states = this.#state.value.split(",").filter(Boolean);
    const fitting = found.filter(({ session }) => !states.length || states.includes(session.state));
    let note = fitting.length ? "" : "No session has all of these words in its title, a message, a command or a path.";
    if (found.length === MAX_FOUND) note = `More than these fit. The search stops at ${MAX_FOUND}, so add a word.`;
    this.#show(fitting, complete ? note : "The index is catching up with the logs, so there may be more.");
  }

  /** @param {api.Page} page */
  #showPage({ sessions, cursor }) {
    const state = this.#state.value;
    const nothing = state
      ? `No session ${cursor ? "of the thousand that were looked at " : ""}is in that state.`
      : "No sessions yet. Those from an editor, a terminal or a routine appear here too.";
    const entries = sessions.map((session) => ({ session }));
    this.#show(entries, entries.length ? "" : nothing, cursor);
    this.#older.href = addressOf("sessions", { state, cursor });
  }

  /** @param {Entry[]} entries @param {string} note @param {string | null} [cursor] of the next page */
  #show(entries, note, cursor) {
    this.#entries = entries;
    this.#older.hidden = !cursor;
    fill(this.#note, note);
    this.#drawRows();
    const top = entries.length && this.#returnTo;
    if (!top) return;
    this.#returnTo = 0;
    requestAnimationFrame(() => this.node.scrollTo(0, top));
  }

  #drawRows() {
    const rows = this.#entries.map(({ session, turn, excerpt }) => {
      const row = sessionSummary(session, this.#visit.stack);
      return excerpt ? { ...row, note: excerpt, href: addressOf(`sessions/${session.id}`, { turn }) } : row;
    });
    relist(this.#list, rows, (row) => listRow(row));
  }
}
