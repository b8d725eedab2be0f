// A session's answers for always, each with the means to take it back.

import { get, post } from "./api.js";
import { badge, fill, h } from "./dom.js";
import { plural } from "./format.js";

export class Standing {
  #summary = h("summary");
  #list = h("ol");
  #reads = 0;
  node = h("details.jobs", { role: "group", "aria-label": "Standing answers", hidden: true }, this.#summary, this.#list);

  /** `attempt` runs an action, and shows why it failed. */
  constructor({ id, standing }, attempt) {
    Object.assign(this, { id, attempt });
    this.#draw(standing);
  }

  record({ kind, verdict, standing }) {
    if ((kind === "answer" && verdict.endsWith("_always")) || (kind === "change" && standing)) this.#read();
  }

  /** From the server, since the events of a replay are of the past. */
  async #read() {
    const read = ++this.#reads;
    const rules = await get(`/rules?session=${this.id}`).catch(() => null);
    if (rules && read === this.#reads) this.#draw(rules.standing);
  }

  #draw(standing) {
    const rules = Object.entries(standing);
    this.node.hidden = !rules.length;
    fill(this.#summary, h("b", plural(rules.length, "standing answer")));
    fill(this.#list, rules.map(([rule, verdict]) => this.#row(rule, verdict === "allow_always")));
  }

  #row(rule, allows) {
    const onclick = () => this.attempt(() => post(`/sessions/${this.id}/forget`, { rule }));
    const button = h("button.quiet", { "aria-label": `Take back ${rule}`, onclick }, "Take back");
    const state = h("span.state", badge(allows ? "good" : "bad", allows ? "always" : "never"));
    return h("li", h(".job", h("code", { title: rule }, rule), state, button));
  }
}
