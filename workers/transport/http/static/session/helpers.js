// The sessions that the turns on the page have delegated to.

import { getOnce, poll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { badge, sessionLink } from "../lib/widgets.js";
import { Panel } from "./panel.js";

const MAX_HELPERS = 50; // the latest

export class Helpers extends Panel {
  /** @type {Set<string>} */
  #ids = new Set();
  #visit;
  /** @type {api.Listed[]} */
  #sessions = [];
  /** @type {(() => void) | null} */
  #refresh = null;

  /** @param {Visit} visit */
  constructor(visit) {
    super("Helpers");
    this.#visit = visit;
    visit.stack.watch(visit.signal, () => this.#show());
  }

  /** @param {Shown<api.AnyRecord>} record */
  record(record) {
    const named = record.kind === "park" ? [record.child, ...(record.others ?? [])] : [];
    const finished = record.kind === "result" && record.facts?.session;
    for (const id of [...named, finished]) {
      if (!id || typeof id !== "string") continue;
      this.#ids.add(id);
      this.#refresh ??= this.#poll();
      this.#refresh();
    }
  }

  #poll() {
    const { signal } = this.#visit;
    return poll(() => getOnce("/sessions", { ids: [...this.#ids].slice(-MAX_HELPERS).join() }, signal), {
      everyMs: 2000,
      signal,
      show: ({ sessions }) => {
        this.#sessions = sessions;
        this.#show();
      },
      isSettled: ({ sessions }) => sessions.every(({ open }) => !open),
    });
  }

  #show() {
    const working = this.#sessions.filter(({ open }) => open).length;
    const rows = this.#sessions.map((one) => ({ id: one.id, title: one.title, state: this.#visit.stack.stateOf(one) }));
    const summary = {
      title: plural(rows.length, "helper"),
      note: working ? `${working} not finished` : "",
      open: working > 0,
    };
    this.draw(summary, rows, ({ id, title, state }) =>
      h("li.entry", h("span.what", sessionLink(id, title || id)), badge(...state)),
    );
  }
}
