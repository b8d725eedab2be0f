// What a running command prints. Lines are only added below and dropped above, so a reader's place and selection hold.

import { h, isSelected } from "../lib/dom.js";
import { visible, withoutColours } from "../lib/text.js";

const KEPT_CHARACTERS = 200_000;

export class LiveOutput {
  /** @type {Text[]} */
  #pieces = [];
  #lines = h("span");
  #pending = new Text();
  #characters = 0;
  #gap = h("span.gap", { hidden: true }, "⋯\n");
  node = h("pre.output.printing", { tabindex: 0 }, this.#gap, this.#lines, this.#pending);

  /** @param {string} finished @param {string} unfinished */
  add(finished, unfinished) {
    const [text, pending] = [finished, unfinished].map((printed) => visible(withoutColours(printed)));
    const follows = this.#follows();
    if (text) this.#pieces.push(this.#lines.appendChild(new Text(text)));
    this.#characters += text.length;
    if (this.#pending.data !== pending) this.#pending.data = pending;
    const { scrollTop, scrollHeight } = this.node;
    while (this.#characters > KEPT_CHARACTERS) {
      const [oldest] = this.#pieces.splice(0, 1);
      this.#characters -= oldest.length;
      oldest.remove();
      this.#gap.hidden = false;
    }
    const dropped = scrollHeight - this.node.scrollHeight;
    if (follows || dropped) this.node.scrollTop = follows ? scrollHeight : scrollTop - dropped;
  }

  /** Where to scroll the result that takes its place. */
  get place() {
    return this.#follows() ? 1e9 : this.node.scrollTop;
  }

  #follows() {
    const { scrollHeight, scrollTop, clientHeight } = this.node;
    return scrollHeight - scrollTop - clientHeight < 8 && !isSelected(this.node);
  }
}
