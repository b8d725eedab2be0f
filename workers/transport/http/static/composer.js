// Where a message is written. Its text stays until the server has it, and through a reload of the page.

import { newKey } from "./api.js";
import { fill, h, icon, problem } from "./dom.js";

export class Composer {
  #key = newKey();
  #trouble = h("");
  #send = h("button.primary", { type: "submit" });
  #stop = h("button", { type: "button", hidden: true, onclick: () => this.attempt(this.stop) }, icon("stop"), "Stop");
  #queue = h(
    "button",
    { type: "button", title: "Send when this turn has ended (Alt+Enter)", onclick: () => this.#submit(this.queue) },
    icon("queue"),
    "Queue",
  );
  #field = h("textarea", { rows: 1, "aria-label": "Message", "data-main-field": true });

  /** `send(text, key)`, `queue(text, key)` and `stop()` return promises. */
  constructor({ name, placeholder, send, queue, stop }) {
    Object.assign(this, { draft: `perdure.draft.${name}`, placeholder, send, queue, stop });
    const form = h("form.composer", this.#field, h(".buttons", this.#stop, this.#queue, this.#send));
    this.node = h("", this.#trouble, form);
    this.#field.value = sessionStorage.getItem(this.draft) ?? "";
    this.#field.addEventListener("input", () => this.#edited());
    this.#field.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#submit(event.altKey && this.queue ? this.queue : this.send);
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit(this.send);
    });
    this.running = false;
  }

  set running(running) {
    if (!running && [this.#stop, this.#queue].includes(document.activeElement)) this.#field.focus();
    this.#stop.hidden = this.#queue.hidden = !running;
    this.#field.placeholder = running ? "Steer this turn, or queue the next…" : this.placeholder;
    fill(this.#send, icon("send"), running ? "Steer" : "Send");
  }

  focus() {
    if (matchMedia("(pointer: fine)").matches) this.#field.focus(); // on a phone, the keyboard would hide the page
  }

  /** Whether `action` succeeded. If not, the reason is shown. */
  async attempt(action) {
    fill(this.#trouble);
    try {
      await action();
      return true;
    } catch (error) {
      fill(this.#trouble, problem(error.message));
      return false;
    }
  }

  async #submit(deliver) {
    const text = this.#field.value;
    if (!text.trim() || this.#field.readOnly) return;
    this.#field.readOnly = this.#send.disabled = true;
    const sent = await this.attempt(() => deliver(text, this.#key));
    this.#field.readOnly = this.#send.disabled = false;
    if (!sent) return;
    this.#field.value = "";
    this.#edited();
    if (document.activeElement === this.#queue) this.focus();
  }

  /** The same text keeps its key, so sending it again after a failure cannot make a second turn. */
  #edited() {
    this.#key = newKey();
    try {
      sessionStorage.setItem(this.draft, this.#field.value);
    } catch {
      sessionStorage.removeItem(this.draft); // too long for the browser to keep
    }
  }
}
