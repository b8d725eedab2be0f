// What the model says.

import { fill, h, whenUnselected } from "../lib/dom.js";
import { visible } from "../lib/text.js";
import { badge } from "../lib/widgets.js";

const COPIED_MS = 2000;
const LANES = /** @type {const} */ (["text", "thought"]);

/** Markdown that the server has parsed. @param {api.Display["text"]} nodes @returns {Child[]} */
export function prose(nodes = []) {
  return nodes.map((node) => {
    if (typeof node === "string") return node;
    const element = h(node.tag, node.attributes ?? {}, prose(node.children));
    return node.tag === "pre" ? h(".code", element, copyButton(element)) : element;
  });
}

/** It copies what is shown, so nothing that was hidden can be pasted into a shell. @param {HTMLElement} code */
function copyButton(code) {
  const button = h("button.copy", { "aria-label": "Copy the code", hidden: !navigator.clipboard }, "Copy");
  button.addEventListener("click", async () => {
    button.textContent = await navigator.clipboard.writeText(code.textContent).then(
      () => "Copied",
      () => "Not allowed",
    );
    setTimeout(() => fill(button, "Copy"), COPIED_MS);
  });
  return button;
}

/** One reply. It is plain text while it streams, and is rendered when its record arrives. */
export class Words {
  #written = { text: "", thought: "" };
  #streamed = { text: new Text(), thought: new Text() };
  #prose = { text: h(".prose"), thought: h(".prose") };
  #thinking = h("details.thought", { hidden: true }, h("summary", "Thinking"), this.#prose.thought);
  node = h(".assistant.streaming", this.#thinking, this.#prose.text);

  /** @param {Said} said */
  add({ lane, text, anew }) {
    const streamed = this.#streamed[lane];
    if (anew) this.#written[lane] = streamed.data = "";
    this.#written[lane] += text;
    streamed.appendData(visible(text));
    if (!this.node.contains(streamed)) this.#show(lane, streamed.length > 0 && h("p", streamed));
  }

  /** A retry that broke off early has less than is already shown, and must not replace it.
   * @param {Shown<api.Reply | api.Partial>} record */
  render(record) {
    for (const lane of LANES) {
      if (!(record[lane] ?? "").startsWith(this.#written[lane])) continue;
      const redraw = () => this.#show(lane, prose(record.display[lane]));
      // After a partial, more may be streamed, so its redraw cannot be put off.
      if (record.kind === "partial") redraw();
      else whenUnselected(this.#prose[lane], redraw);
    }
  }

  /** @param {{partial: boolean}} how */
  close({ partial }) {
    this.node.classList.remove("streaming");
    if (!partial) return;
    this.node.classList.add("partial");
    this.node.append(badge("warn", "partial: interrupted here"));
  }

  /** @param {Said["lane"]} lane @param {Child} nodes */
  #show(lane, nodes) {
    fill(this.#prose[lane], nodes);
    this.#thinking.hidden = !this.#prose.thought.hasChildNodes();
  }
}
