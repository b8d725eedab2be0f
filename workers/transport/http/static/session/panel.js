// A list that folds away, above the message field.

import { h, refill, relist } from "../lib/dom.js";

export class Panel {
  #summary = h("summary");
  #list = h("ol");

  /** @param {string} label */
  constructor(label) {
    this.node = h("details.panel", { role: "group", "aria-label": label, hidden: true }, this.#summary, this.#list);
  }

  /** It is hidden while it is empty. `open` holds when it appears, and is the reader's from then on.
   * @template T
   * @param {{title: string, note?: string, open?: boolean}} summary @param {T[]} items @param {(item: T) => Element} row */
  draw({ title, note = "", open = false }, items, row) {
    if (this.node.hidden) this.node.open = open;
    this.node.hidden = !items.length;
    refill(this.#summary, [title, note], () => [h("b", title), note]);
    relist(this.#list, items, row);
  }
}
