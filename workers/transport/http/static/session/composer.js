// Where a message is written. A draft lasts through a reload, and a message that is sent is the outbox's from then on.

import { fill, h, relist } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { load, save } from "../lib/storage.js";
import { badge, sessionLink } from "../lib/widgets.js";
import { Images } from "./images.js";

/** @param {string} session */
const draftOf = (session) => `draft.${session}`;

/**
 * @typedef {object} Purpose
 * @property {string} session "" for a new one
 * @property {string} placeholder
 * @property {(words: {content: string, images: string[]}, queued: boolean) => void} send
 * @property {() => Promise<unknown>} [stop]
 * @property {Child} [choices] what else goes with the message
 */

export class Composer {
  #purpose;
  #outbox;
  #images;
  #stop;
  #field = h("textarea", { rows: 1, "aria-label": "Message", "data-main-field": true });
  #send = h("button.primary", { type: "submit" });
  #queue = h("button", { type: "button", title: "Send when this turn has ended (Alt+Enter)" }, icon("queue"), "Queue");
  #outgoing = h(".outgoing", { role: "status", "aria-label": "Outbox" });

  /** @param {Visit} visit @param {import("../lib/widgets.js").Trouble} trouble @param {Purpose} purpose */
  constructor({ outbox, signal }, trouble, purpose) {
    this.#purpose = purpose;
    this.#outbox = outbox;
    this.#images = new Images(outbox, purpose.session, trouble);
    this.#stop = trouble.button([icon("stop"), "Stop"], async () => purpose.stop?.());
    const buttons = h(".buttons", this.#images.button, this.#stop, this.#queue, this.#send);
    const form = h("form.composer", this.#images.node, this.#field, buttons);
    this.node = h(".writing", this.#outgoing, trouble.node, form, purpose.choices);
    this.#images.takeFrom(form);
    this.#field.value = load(sessionStorage, draftOf(this.#purpose.session), "");
    this.#field.addEventListener("input", () => this.#write(this.#field.value));
    this.#field.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#submit(event.altKey);
    });
    this.#queue.addEventListener("click", () => this.#submit(true));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit(false);
    });
    outbox.addEventListener("change", () => this.#drawOutgoing(), { signal });
    this.#drawOutgoing();
    this.running = false;
  }

  /** @param {boolean} running */
  set running(running) {
    if (!running && [this.#stop, this.#queue].some((button) => button === document.activeElement)) this.#field.focus();
    this.#stop.hidden = this.#queue.hidden = !running;
    this.#field.placeholder = running ? "Steer this turn, or queue the next…" : this.#purpose.placeholder;
    fill(this.#send, icon("send"), running ? "Steer" : "Send");
  }

  focus() {
    if (matchMedia("(pointer: fine)").matches) this.#field.focus(); // on a phone, the keyboard would hide the page
  }

  /** What has been typed since a session's first message was sent is meant for that session. @param {string} session */
  handOver(session) {
    save(sessionStorage, draftOf(session), this.#field.value);
    this.#write("");
  }

  /** @param {string} text */
  #write(text) {
    if (this.#field.value !== text) this.#field.value = text;
    save(sessionStorage, draftOf(this.#purpose.session), text);
  }

  /** @param {boolean} queued */
  #submit(queued) {
    const words = { content: this.#field.value, images: this.#images.urls };
    if (!words.content.trim() && !words.images.length) return;
    this.#write("");
    this.#images.urls = [];
    this.#purpose.send(words, queued);
    this.focus();
  }

  /** Outside a session, those to every session, since theirs may be gone. */
  #drawOutgoing() {
    const here = this.#purpose.session;
    const messages = this.#outbox.messages.filter(({ session }) => !here || session === here);
    const rows = messages.map(({ key, trouble }) => ({ key, trouble }));
    relist(this.#outgoing, rows, (row) => this.#outgoingRow(messages[rows.indexOf(row)]));
  }

  /** @param {Outgoing} message */
  #outgoingRow(message) {
    const outbox = this.#outbox;
    /** @param {string} label @param {() => void} onclick */
    const button = (label, onclick) => h("button.quiet", { onclick }, label);
    const edit = () => {
      this.#write([message.content, this.#field.value].filter(Boolean).join("\n"));
      this.#images.urls = [...message.images, ...this.#images.urls];
      outbox.remove(message);
      this.#field.focus();
    };
    const { session, content, trouble, isRefused } = message;
    // Edited, it would be a new message, so that is offered only where this one cannot have arrived.
    const otherwise = isRefused ? button("Edit", edit) : button("Discard", () => outbox.remove(message));
    return h(
      trouble ? ".unsent" : ".unsent.sending",
      h(
        ".entry",
        trouble ? badge("bad", isRefused ? "refused" : "not confirmed") : badge("idle", "sending"),
        h("span.what", content.trim() || "An image"),
        session !== this.#purpose.session && h("small", "to ", sessionLink(session, session)),
        trouble
          ? [button("Try again", () => outbox.tryAgain(message)), otherwise]
          : button("Give up", () => outbox.giveUp(message)),
      ),
      trouble && h("p", trouble),
    );
  }
}
