// A session's background jobs. One can end with no record in the log, so they are polled.

import { get, getOnce, poll, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { moment, plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { withoutColours } from "../lib/text.js";
import { badge, output, problem } from "../lib/widgets.js";
import { Panel } from "./panel.js";

/** @param {api.Job} job @returns {State} */
function jobState({ state, ending, exit_code }) {
  if (state === "ended") return [exit_code === 0 ? "good" : "bad", ending];
  return [state === "running" ? "live" : state === "lost" ? "warn" : "idle", state];
}

export class Jobs extends Panel {
  #session;
  #trouble;
  #refresh;
  /** @type {api.Job[]} */
  #jobs = [];
  /** @type {Set<number>} */
  #shown = new Set(); // the jobs whose output is open

  /** @param {Visit} visit @param {import("../lib/widgets.js").Trouble} trouble */
  constructor({ id: session, signal, stack }, trouble) {
    super("Jobs");
    this.#session = session;
    this.#trouble = trouble;
    this.#refresh = poll(() => getOnce("/sessions/{session}/jobs", { session }, signal), {
      everyMs: 2000,
      signal,
      show: ({ jobs }) => {
        this.#jobs = jobs.toReversed();
        this.#show(stack);
      },
      isSettled: ({ jobs }) => jobs.every(({ state }) => state !== "running"),
    });
    stack.watch(signal, () => this.#show(stack));
  }

  /** @param {Shown<api.AnyRecord>} record */
  record(record) {
    if (record.kind === "result" && (record.facts?.job || record.facts?.session)) this.#refresh();
  }

  /** @param {Visit["stack"]} stack */
  #show(stack) {
    const rows = this.#jobs.map((job) => ({ job, state: stack.asKnown(jobState(job)) }));
    const running = rows.filter(({ state }) => state[0] === "live").length;
    const summary = { title: plural(rows.length, "job"), note: running ? `${running} running` : "", open: running > 0 };
    this.draw(summary, rows, ({ job, state }) => this.#row(job, state));
  }

  /** @param {api.Job} job @param {State} state */
  #row(job, state) {
    const { number, command, started } = job;
    const which = { session: this.#session, number };
    const printed = h("");
    const show = h("button.quiet", { "aria-label": `Show job ${number}` }, "Show");
    const drawOutput = async () => {
      show.ariaExpanded = `${this.#shown.has(number)}`;
      if (!this.#shown.has(number)) return fill(printed);
      const shown = await get("/sessions/{session}/jobs/{number}", which).then(
        (found) => output(withoutColours(found.output) || "No output."),
        problem,
      );
      fill(printed, this.#shown.has(number) && shown);
      shown.scrollTop = shown.scrollHeight;
    };
    show.addEventListener("click", () => {
      if (!this.#shown.delete(number)) this.#shown.add(number);
      drawOutput();
    });
    drawOutput();
    const stop = () => post("/sessions/{session}/jobs/{number}/stop", which, {}).then(this.#refresh);
    const attributes = { class: "quiet", "aria-label": `Stop job ${number}` };
    const stopButton = job.state === "running" && this.#trouble.button([icon("stop"), "Stop"], stop, attributes);
    const what = h("code.what", { title: `Started at ${moment(started)}: ${command}` }, command);
    return h("li", h(".entry", h("b", number), what, badge(...state), stopButton, show), printed);
  }
}
