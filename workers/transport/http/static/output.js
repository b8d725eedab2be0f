// What a running command prints. Lines are only added below and dropped above, so a reader's place and selection hold.

import { h } from "./dom.js";

const KEPT_CHARACTERS = 200_000;

export class LiveOutput {
  #lines = h("span");
  #pending = new Text();
  #characters = 0;
  #gap = h("span.gap", { hidden: true }, "⋯\n");
  node = h("pre.output.printing", { tabindex: 0 }, this.#gap, this.#lines, this.#pending);

  add(text, pending) {
    const follows = this.#follows();
    if (text) this.#lines.append(text);
    this.#characters += text.length;
    if (this.#pending.data !== pending) this.#pending.data = pending;
    const { scrollTop, scrollHeight } = this.node;
    while (this.#characters > KEPT_CHARACTERS) {
      this.#characters -= this.#lines.firstChild.length;
      this.#lines.firstChild.remove();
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
    const selection = getSelection();
    const selected = !selection.isCollapsed && selection.containsNode(this.node, true);
    return scrollHeight - scrollTop - clientHeight < 8 && !selected;
  }
}
