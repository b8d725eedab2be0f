// Every session, by age, by state or by its words. The server does the looking, and the address keeps the filter.

import { addressOf, keepInAddress } from "../lib/address.js";
import { get, getOnce, poll } from "../lib/api.js";
import { fill, h, relist } from "../lib/dom.js";
import { page, problem, select, Trouble, whenTyped } from "../lib/widgets.js";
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
  #trouble = new Trouble();
  #list = h(".card.list");
  #note = h("p.empty");
  #more = this.#trouble.button("Show older sessions", () => this.#showOlder(), { class: "more" });
  #looking = new AbortController();
  /** @type {Entry[]} */
  #newest = [];
  /** @type {Entry[]} */
  #older = [];
  /** @type {string | null} */
  #cursor = null;
  #isPaged = false; // whether `#cursor` is that of an older page

  /** @param {Visit} visit */
  constructor(visit) {
    this.#visit = visit;
    const placeholder = "Search titles and messages";
    this.#search = h("input.wide", { type: "search", placeholder, "aria-label": "Search", "data-main-field": true });
    this.#search.value = visit.query.get("search") ?? "";
    this.#state = select("State", STATES, visit.query.get("state") ?? "");
    this.node = page("Sessions", [this.#state, this.#search], this.#trouble.node, this.#list, this.#note, this.#more);
    const keep = () => keepInAddress({ search: this.#search.value, state: this.#state.value });
    for (const field of [this.#search, this.#state]) field.addEventListener("input", keep);
    whenTyped([this.#search, this.#state], visit.signal, () => this.#look());
    this.#look();
  }

  #look() {
    this.#looking.abort();
    this.#looking = new AbortController();
    const signal = AbortSignal.any([this.#visit.signal, this.#looking.signal]);
    const { stack } = this.#visit;
    const text = this.#search.value.trim();
    const state = this.#state.value;
    this.#older = [];
    this.#isPaged = false;
    this.#show([], null, "Looking…");
    /** @param {unknown} why */
    const refused = (why) => fill(this.#note, problem(why));
    if (text) {
      const ask = () => getOnce("/search", { text, limit: MAX_FOUND }, signal);
      poll(ask, { everyMs: 2000, signal, refused, show: (findings) => this.#showFound(findings) });
    } else if (state) {
      poll(() => getOnce("/sessions", { state }, signal), {
        everyMs: 3000,
        signal,
        refused,
        show: (found) => this.#showPage(found),
      });
    } else {
      stack.refresh();
      stack.watch(signal, () =>
        stack.unlisted ? refused(stack.unlisted) : stack.recent && this.#showPage(stack.recent),
      );
    }
  }

  /** @param {api.Findings} findings */
  #showFound({ found, complete }) {
    const states = this.#state.value.split(",").filter(Boolean);
    const fitting = found.filter(({ session }) => !states.length || states.includes(session.state));
    let note = fitting.length ? "" : "No session has all of these words in its title or in one message.";
    if (found.length === MAX_FOUND) note = `More than these fit. The search stops at ${MAX_FOUND}, so add a word.`;
    this.#show(fitting, null, complete ? note : "The index is catching up with the logs, so there may be more.");
  }

  /** @param {api.Page} page */
  #showPage({ sessions, cursor }) {
    const isEmpty = !sessions.length && !this.#older.length;
    const next = this.#isPaged ? this.#cursor : cursor;
    let note = "No sessions yet. Those from an editor, a terminal or a routine appear here too.";
    if (this.#state.value)
      note = next ? "None of the newest sessions is in that state." : "No session is in that state.";
    this.#show(
      sessions.map((session) => ({ session })),
      next,
      isEmpty ? note : "",
    );
  }

  async #showOlder() {
    const looking = this.#looking;
    const { sessions, cursor } = await get("/sessions", { state: this.#state.value, cursor: this.#cursor ?? "" });
    if (looking !== this.#looking) return;
    this.#older = [...(this.#isPaged ? this.#older : this.#newest), ...sessions.map((session) => ({ session }))];
    this.#isPaged = true;
    this.#show(this.#newest, cursor, "");
  }

  /** @param {Entry[]} newest @param {string | null} cursor @param {string} note */
  #show(newest, cursor, note) {
    this.#newest = newest;
    this.#cursor = cursor;
    const ids = new Set(newest.map(({ session }) => session.id));
    const rows = [...newest, ...this.#older.filter(({ session }) => !ids.has(session.id))].map(
      ({ session, turn, excerpt }) => {
        const row = sessionSummary(session, this.#visit.stack);
        return excerpt ? { ...row, note: excerpt, href: addressOf(`sessions/${session.id}`, { turn }) } : row;
      },
    );
    relist(this.#list, rows, (row) => listRow(row));
    fill(this.#note, note);
    this.#more.hidden = !cursor;
  }
}
