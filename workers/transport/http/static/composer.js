// Where a message is written. Its text stays until the server has it, and through a reload of the page.

import { newKey } from "./api.js";
import { fill, h, icon, problem } from "./dom.js";

export class Composer {
  #key = newKey();
  #trouble = h("");
  #send = h("button.primary", { type: "submit" });
  #stop = h("button", { type: "button", hidden: true, onclick: () => this.attempt(this.stop) }, icon("stop"), "Stop");
  #field = h("textarea", { rows: 1, "aria-label": "Message", "data-main-field": true });

  /** `send(text, key)` and `stop()` return promises. */
  constructor({ name, placeholder, send, stop }) {
    Object.assign(this, { draft: `perdure.draft.${name}`, placeholder, send, stop });
    const form = h("form.composer", this.#field, h(".buttons", this.#stop, this.#send));
    this.node = h("", this.#trouble, form);
    this.#field.value = sessionStorage.getItem(this.draft) ?? "";
    this.#field.addEventListener("input", () => this.#edited());
    this.#field.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#submit();
    });
    this.running = false;
  }

  set running(running) {
    if (!running && document.activeElement === this.#stop) this.#field.focus();
    this.#stop.hidden = !running;
    this.#field.placeholder = running ? "Steer this turn…" : this.placeholder;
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

  async #submit() {
    const text = this.#field.value;
    if (!text.trim() || this.#field.readOnly) return;
    this.#field.readOnly = this.#send.disabled = true;
    const sent = await this.attempt(() => this.send(text, this.#key));
    this.#field.readOnly = this.#send.disabled = false;
    if (!sent) return;
    this.#field.value = "";
    this.#edited();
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
