// A session's answers for always, each with the means to take it back.

import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { badge } from "../lib/widgets.js";
import { Panel } from "./panel.js";

export class Standing extends Panel {
  #session;
  #trouble;
  #seq;

  /** @param {api.Session} session @param {import("../lib/widgets.js").Trouble} trouble */
  constructor({ id, standing, seq }, trouble) {
    super("Standing answers");
    this.#session = id;
    this.#trouble = trouble;
    this.#seq = seq;
    this.#show(standing);
  }

  /** @param {Shown<api.AnyRecord>} record */
  async record(record) {
    const isAlways = record.kind === "answer" && record.verdict.endsWith("_always");
    if (record.seq <= this.#seq || !(isAlways || (record.kind === "change" && record.standing))) return;
    this.#seq = record.seq;
    const rules = await get("/rules", { session: this.#session }).catch(() => null);
    if (rules && this.#seq === record.seq) this.#show(rules.standing);
  }

  /** @param {api.Session["standing"]} standing */
  #show(standing) {
    const rules = Object.entries(standing);
    this.draw({ title: plural(rules.length, "standing answer") }, rules, ([rule, verdict]) => {
      const forget = () => post("/sessions/{session}/forget", { session: this.#session }, { rule });
      return h(
        "li.entry",
        h("code.what", { title: rule }, rule),
        verdict === "allow_always" ? badge("good", "always") : badge("bad", "never"),
        this.#trouble.button("Take back", forget, { class: "quiet", "aria-label": `Take back ${rule}` }),
      );
    });
  }
}
