// The sessions that the turns on the page have delegated to.

import { getOnce, poll } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { stateOf } from "../lib/states.js";
import { badge, sessionLink } from "../lib/widgets.js";
import { Panel } from "./panel.js";

const MAX_HELPERS = 50; // the latest

export class Helpers extends Panel {
  /** @type {Set<string>} */
  #ids = new Set();
  #visit;
  /** @type {(() => void) | null} */
  #refresh = null;

  /** @param {Visit} visit */
  constructor(visit) {
    super("Helpers");
    this.#visit = visit;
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
    const { signal, stack } = this.#visit;
    const ask = () => getOnce("/sessions", { ids: [...this.#ids].slice(-MAX_HELPERS).join() }, signal);
    /** @param {api.Page} page */
    const show = ({ sessions }) => {
      const working = sessions.filter(({ open }) => open).length;
      const rows = sessions.map(({ id, title, state, waiting }) => ({
        id,
        title,
        state: stack.asKnown(stateOf(state, waiting)),
      }));
      this.draw({ title: plural(rows.length, "helper"), note: `${working} at work`, open: working > 0 }, rows, (row) =>
        h("li.entry", h("span.what", sessionLink(row.id, row.title || row.id)), badge(...row.state)),
      );
    };
    return poll(ask, { everyMs: 2000, signal, show });
  }
}
