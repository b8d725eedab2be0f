// The model's list of tasks.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { Panel } from "./panel.js";

const ICONS = /** @type {const} */ ({ pending: "circle", in_progress: "send", completed: "check" });

export class Plan extends Panel {
  #session;
  #seq = 0; // of the last record that the plan takes into account

  /** @param {api.Session} session */
  constructor({ id, plan, seq }) {
    super("Plan");
    this.#session = id;
    this.#show(plan, seq);
  }

  /** @param {Shown<api.AnyRecord>} record */
  async record(record) {
    if (record.seq <= this.#seq) return; // a replay is of the past
    if (record.kind === "result" && record.plan) this.#show(record.plan, record.seq);
    if (record.kind !== "rewind") return;
    const session = await get("/sessions/{session}", { session: this.#session, messages: false }).catch(() => null);
    if (session && session.seq >= this.#seq) this.#show(session.plan, session.seq);
  }

  /** @param {api.Task[]} plan @param {number} seq */
  #show(plan, seq) {
    this.#seq = seq;
    const tasks = plan.map(({ text, status = "pending" }, place) => ({ text, status, place }));
    const done = tasks.filter(({ status }) => status === "completed").length;
    const note = tasks.find(({ status }) => status === "in_progress")?.text;
    this.draw({ title: `Plan ${done}/${tasks.length}`, note }, tasks, ({ text, status }) =>
      h("li.task", { "data-status": status }, icon(ICONS[status]), text),
    );
  }
}
