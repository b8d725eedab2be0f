// The images of a message that is being written: chosen, pasted or dropped.

import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";

const TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_IMAGES = 16; // as the server has them
const MAX_MIB = 8;

/** They are too large for the browser's storage, so they outlast a change of view, and neither a reload nor a sign-out.
 * @type {WeakMap<object, Map<string, string[]>>} */
const drafts = new WeakMap();

export class Images {
  node = h(".attached");
  #drafts;
  #session;
  #trouble;

  /** @param {object} owner that lasts until the sign-out @param {string} session
   * @param {import("../lib/widgets.js").Trouble} trouble */
  constructor(owner, session, trouble) {
    this.#drafts = drafts.get(owner) ?? new Map();
    drafts.set(owner, this.#drafts);
    this.#session = session;
    this.#trouble = trouble;
    const picker = h("input", { type: "file", accept: TYPES.join(), multiple: true, hidden: true });
    picker.addEventListener("change", async () => {
      await this.#add([...(picker.files ?? [])]);
      picker.value = "";
    });
    const label = "Attach an image";
    const attributes = { type: "button", title: label, "aria-label": label, onclick: () => picker.click() };
    this.button = [picker, h("button.quiet", attributes, icon("image"))];
    this.#draw();
  }

  /** As `data:` URLs. @returns {string[]} */
  get urls() {
    return this.#drafts.get(this.#session) ?? [];
  }

  set urls(urls) {
    this.#drafts.set(this.#session, urls);
    this.#draw();
  }

  /** @param {HTMLElement} form */
  takeFrom(form) {
    /** @param {Event} event @param {DataTransfer | null} data */
    const take = (event, data) => {
      // A spreadsheet's cells come as text and as a picture of them.
      if (!data?.files.length || (event.type === "paste" && data.types.includes("text/plain"))) return;
      event.preventDefault();
      this.#add([...data.files]);
    };
    form.addEventListener("paste", (event) => take(event, event.clipboardData));
    form.addEventListener("drop", (event) => take(event, event.dataTransfer));
    form.addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  }

  /** @param {File[]} files */
  #add(files) {
    return this.#trouble.attempt(async () => {
      for (const file of files) {
        if (!TYPES.includes(file.type)) throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP image.`);
        if (file.size > MAX_MIB * 2 ** 20) throw new Error(`${file.name} is over the limit of ${MAX_MIB} MiB.`);
        if (this.urls.length >= MAX_IMAGES) throw new Error(`A message may have ${MAX_IMAGES} images.`);
        const url = await dataUrl(file);
        this.urls = [...this.urls, url];
      }
    });
  }

  #draw() {
    const previews = this.urls.map((src, n) => {
      const onclick = () => {
        this.urls = this.urls.toSpliced(n, 1);
      };
      const attributes = { type: "button", title: "Remove", "aria-label": `Remove image ${n + 1}`, onclick };
      return h("button", attributes, h("img", { src, alt: "" }), icon("cross"));
    });
    fill(this.node, previews);
  }
}

/** @param {File} file @returns {Promise<string>} */
function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener("load", () => resolve(`${reader.result}`));
    reader.addEventListener("error", () => reject(new Error(`${file.name} could not be read.`)));
    reader.readAsDataURL(file);
  });
}
