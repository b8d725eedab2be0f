// The reader's place in a transcript: new text keeps the end in view, and earlier turns come without moving anything.

import { h, isSelected, keepingPlace } from "../lib/dom.js";
import { follow } from "../lib/events.js";
import { Trouble } from "../lib/widgets.js";
import { Transcript } from "./transcript.js";

export const PAGE_TURNS = 50;
const TURNS_AFTER_A_LINK = 5; // that are shown after the turn that the address names

export class Scroller {
  #transcript;
  #visit;
  #trouble = new Trouble();
  #follows = true;
  #wanted;

  /** @param {Transcript} transcript @param {Child} below @param {Visit} visit */
  constructor(transcript, below, visit) {
    this.#transcript = transcript;
    this.#visit = visit;
    this.#wanted = Number(visit.query.get("turn"));
    const column = h(".column", this.#trouble.node, transcript.node, below);
    const node = h(".scroller", { tabindex: -1 }, column);
    this.node = node;
    let top = 0;
    node.addEventListener("scroll", () => {
      const isAtEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 40;
      this.#follows = isAtEnd || (this.#follows && node.scrollTop >= top);
      top = node.scrollTop;
    });
    node.addEventListener("click", ({ target }) => {
      if (target instanceof Element && target.closest("summary")) this.#follows = false;
    });
    addEventListener("keydown", (event) => this.#key(event), { signal: visit.signal });
    const observer = new ResizeObserver(() => this.#keepPlace());
    observer.observe(column);
    observer.observe(node);
    visit.signal.addEventListener("abort", () => observer.disconnect());
  }

  toEnd() {
    this.#follows = true;
    this.node.scrollTop = this.node.scrollHeight;
  }

  /** Call with the first turn that the events bring. @param {number} turn */
  beginsWith(turn) {
    const first = this.#transcript.turn(turn);
    if (!first || turn === 1) return;
    const button = this.#earlierButton(turn, first);
    this.#transcript.node.prepend(button);
    if (this.#wanted > 0 && this.#wanted < turn) {
      const before = Math.min(this.#wanted + TURNS_AFTER_A_LINK, turn);
      this.#trouble.attempt(() => this.#showBefore(before, button, button, before === turn));
    }
  }

  #keepPlace() {
    const wanted = this.#transcript.turn(this.#wanted);
    if (wanted) {
      this.#wanted = 0;
      this.#follows = false;
      wanted.classList.add("wanted");
      wanted.scrollIntoView();
    } else if (this.#follows && !isSelected(this.node)) this.toEnd();
  }

  /** @param {number} turn @param {Element} article that turn's */
  #earlierButton(turn, article) {
    /** @type {HTMLElement} */
    const button = this.#trouble.button("Show earlier turns", () => this.#showBefore(turn, button, article, true), {
      class: "earlier",
    });
    return button;
  }

  /**
   * Puts the turns before `before` ahead of `button`, less any that are shown already.
   * @param {number} before @param {HTMLElement} button @param {Element} anchor what must not move
   * @param {boolean} adjoins whether they reach the turn after the button
   */
  async #showBefore(before, button, anchor, adjoins) {
    const { id, signal } = this.#visit;
    const earlier = new Transcript(id, signal);
    await follow({ session: id, turns: PAGE_TURNS, before, until: "now" }, signal, (event) => earlier.show(event));
    const nodes = /** @type {HTMLElement[]} */ ([...earlier.node.children]);
    const lastKnown = nodes.findLastIndex(({ dataset }) => this.#transcript.turn(Number(dataset.turn)));
    const fresh = nodes.slice(lastKnown + 1);
    const first = fresh.find(({ dataset }) => dataset.turn);
    const mayBeMore = first && lastKnown < 0 && Number(first.dataset.turn) > 1;
    this.#follows &&= !adjoins;
    if (document.activeElement === button) this.node.focus();
    keepingPlace(this.node, anchor, () => {
      button.before(...(mayBeMore ? [this.#earlierButton(Number(first.dataset.turn), first)] : []), ...fresh);
      if (adjoins) button.remove();
    });
  }

  /** These keys move the transcript wherever the focus is, unless they have a use there. @param {KeyboardEvent} event */
  #key(event) {
    const { target, key } = event;
    const { node } = this;
    const page = 0.9 * node.clientHeight;
    const by = { PageUp: -page, PageDown: page, Home: -node.scrollHeight, End: node.scrollHeight }[key];
    const isField = target instanceof HTMLTextAreaElement || target instanceof HTMLInputElement;
    const isTyping = isField && target.value !== "" && !key.startsWith("Page");
    if (!by || isTyping || target instanceof HTMLPreElement) return;
    event.preventDefault();
    this.#follows = key === "End";
    node.scrollTop += by;
  }
}
