// A session's background jobs. One can end with no record in the log, so they are polled.

import { get, getOnce, poll, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { moment, plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { withoutColours } from "../lib/text.js";
import { badge, output, problem } from "../lib/widgets.js";
import { Panel } from "./panel.js";

/** @param {api.Job} job */
function jobBadge({ state, ending, exit_code }) {
  if (state === "ended") return badge(exit_code === 0 ? "good" : "bad", ending);
  return badge(state === "running" ? "live" : state === "lost" ? "warn" : "idle", state);
}

export class Jobs extends Panel {
  #session;
  #trouble;
  #refresh;
  /** @type {Set<number>} */
  #shown = new Set(); // the jobs whose output is open

  /** @param {string} session @param {AbortSignal} signal @param {import("../lib/widgets.js").Trouble} trouble */
  constructor(session, signal, trouble) {
    super("Jobs");
    this.#session = session;
    this.#trouble = trouble;
    this.#refresh = poll(() => getOnce("/sessions/{session}/jobs", { session }, signal), {
      everyMs: 2000,
      signal,
      show: ({ jobs }) => {
        const running = jobs.filter(({ state }) => state === "running").length;
        const summary = { title: plural(jobs.length, "job"), note: `${running} running`, open: running > 0 };
        this.draw(summary, jobs.toReversed(), (job) => this.#row(job));
      },
    });
  }

  /** @param {api.Job} job */
  #row(job) {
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
    return h("li", h(".entry", h("b", number), what, jobBadge(job), stopButton, show), printed);
  }
}
