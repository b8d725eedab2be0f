// A session's background jobs. One can end with no record in the log, so they are polled.

import { get, poll, post } from "./api.js";
import { badge, fill, h, icon, problem, refill } from "./dom.js";
import { moment, plural } from "./format.js";

function jobBadge({ state, ending, exit_code }) {
  if (state === "ended") return badge(exit_code === 0 ? "good" : "bad", ending);
  return badge({ running: "live", lost: "warn" }[state] ?? "idle", state);
}

export class Jobs {
  #rows = new Map(); // by the job's number
  #summary = h("summary");
  #list = h("ol");
  node = h("details.jobs", { role: "group", "aria-label": "Jobs", hidden: true }, this.#summary, this.#list);

  /** `attempt` runs an action, and shows why it failed. */
  constructor(sessionPath, signal, attempt) {
    Object.assign(this, { path: `${sessionPath}/jobs`, attempt });
    poll(this.path, 2000, signal, ({ jobs }) => this.#draw(jobs));
  }

  #draw(jobs) {
    const running = jobs.filter(({ state }) => state === "running").length;
    if (this.node.hidden) this.node.open = running > 0;
    this.node.hidden = !jobs.length;
    refill(this.#summary, [jobs.length, running], () => [h("b", plural(jobs.length, "job")), `${running} running`]);
    for (const [number, row] of this.#rows) {
      if (jobs.some((job) => job.number === number)) continue;
      row.node.remove();
      this.#rows.delete(number);
    }
    for (const job of jobs) {
      if (!this.#rows.has(job.number)) {
        this.#rows.set(job.number, new JobRow(job, `${this.path}/${job.number}`, this.attempt));
        this.#list.prepend(this.#rows.get(job.number).node);
      }
      this.#rows.get(job.number).set(job);
    }
  }
}

class JobRow {
  #state = "";
  #badge = h("span.state");
  #output = h("", { hidden: true });

  constructor({ number, command, started }, path, attempt) {
    this.path = path;
    const button = (verb, onclick) => h("button.quiet", { "aria-label": `${verb} job ${number}`, onclick }, verb);
    this.stop = button("Stop", () => attempt(async () => this.set(await post(`${path}/stop`, {}))));
    this.stop.prepend(icon("stop"));
    this.show = button("Show", () => this.#toggle());
    this.show.ariaExpanded = false;
    const what = h("code", { title: `Started at ${moment(started)}: ${command}` }, command);
    this.node = h("li", h(".job", h("b", number), what, this.#badge, this.stop, this.show), this.#output);
  }

  set(job) {
    if (this.#state && (this.#state !== "running" || job.state === "running")) return; // a poll may be overtaken
    this.#state = job.state;
    if (document.activeElement === this.stop) this.show.focus();
    this.stop.hidden = job.state !== "running";
    fill(this.#badge, jobBadge(job));
    if (!this.#output.hidden) this.#read();
  }

  #toggle() {
    this.show.ariaExpanded = this.#output.hidden;
    this.#output.hidden = !this.#output.hidden;
    if (!this.#output.hidden) this.#read();
  }

  async #read() {
    const shown = await get(this.path).then(
      ({ output }) => h("pre.output", { tabindex: 0 }, output || "No output."),
      (error) => problem(error.message),
    );
    fill(this.#output, shown);
    shown.scrollTop = shown.scrollHeight;
  }
}
