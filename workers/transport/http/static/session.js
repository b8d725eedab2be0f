// One session: its transcript, and the means to prompt, steer, queue, wake, cancel and approve.

import { follow, get, post } from "./api.js";
import { questionCard } from "./calls.js";
import { Composer } from "./composer.js";
import { badge, fill, h, icon, page, problem, refill, sessionLink } from "./dom.js";
import { cost, count, tokens } from "./format.js";
import { Jobs } from "./jobs.js";
import { turnState } from "./stack.js";
import { Standing } from "./standing.js";
import { Transcript } from "./transcript.js";
import { Queue, waitCard } from "./waiting.js";

const RECENT_TURNS = 50;
const ENDS_A_WAIT = ["wake", "answer", "result", "cancel", "ended"];
const TASK_ICONS = { pending: "circle", in_progress: "send", completed: "check" };

export function sessionView({ id, query, signal }) {
  const node = h(".session");
  get(`/sessions/${id}?messages=false`)
    .then((session) => new SessionPage(node, session, signal).follow(query.has("all") ? 0 : RECENT_TURNS))
    .catch((error) => fill(node, page("Session", null, problem(error.message))));
  return node;
}

class SessionPage {
  #open = null; // the `user` record of the open turn
  #meter = null;
  #head = h("header.session-head");
  #plan = h("");
  #wait = h("", { "aria-live": "polite" });
  #question = h("", { "aria-live": "assertive" });
  #activity = h(".activity", { role: "status" });

  constructor(node, session, signal) {
    Object.assign(this, { session, signal, path: `/sessions/${session.id}` });
    this.transcript = new Transcript(session.id, signal);
    this.composer = new Composer({
      name: session.id,
      placeholder: "Message the agent…",
      send: (content, key) => this.#send(content, key),
      // A full queue may stay so for days.
      queue: (content, key) => post(`${this.path}/prompt`, { content, queue: true }, key, "overloaded"),
      stop: () => post(`${this.path}/cancel`, { turn: this.#open.turn }),
    });
    this.queue = new Queue(session.queue, (number) => this.#withdraw(number));
    const jobs = new Jobs(this.path, signal, (action) => this.composer.attempt(action));
    this.standing = new Standing(session, (action) => this.composer.attempt(action));
    this.column = h(".column", this.transcript.node, this.#activity);
    this.scroller = h(".scroller", { tabindex: -1 }, this.column);
    const lists = [this.#plan, this.standing.node, jobs.node, this.queue.node];
    const dock = h(".column", lists, this.#wait, this.#question, this.composer.node);
    fill(node, this.#head, this.scroller, h(".dock", dock));
    this.#stickToEnd();
    this.#drawHead();
    this.composer.focus();
  }

  follow(turns) {
    if (turns && this.session.turns > turns) {
      this.column.prepend(h("a.earlier", { href: `#${this.path}?all` }, "Show earlier turns"));
    }
    return follow(`${this.path}/events?display=true&output=true&turns=${turns}`, this.signal, (name, data) => {
      if (!["said", "output", "record", "ended"].includes(name)) return;
      this.transcript[name](data);
      if (name === "record") [this.queue, this.standing].forEach((list) => list.record(data));
      this.#meter = data.meter ?? this.#meter;
      this.#notice(name === "record" ? data.kind : name, data);
      this.#drawHead();
    });
  }

  #notice(kind, data) {
    if (ENDS_A_WAIT.includes(kind)) this.#park(null);
    switch (kind) {
      case "user":
        this.session.title ||= data.content.slice(0, 80);
        return this.#setOpen(data);
      case "ended":
        return this.#setOpen(null);
      case "request":
        return this.#doing(data.purpose === "summary" ? "Compacting the context" : "Waiting for the model");
      case "said":
      case "output":
        return this.#doing("");
      case "dispatch":
        return this.#doing(this.#overlapping() || data.display.words);
      case "cancel":
        return this.#doing("Stopping");
      case "park":
        return this.#park(data.awaits === "permission" ? null : data); // a question has a card of its own
      case "question":
        return this.#ask(data);
      case "answer":
        return this.#ask(null);
      case "result":
        this.#ask(null);
        this.#doing(this.#overlapping());
        return data.plan && this.#drawPlan(data.plan);
    }
  }

  async #send(content, key) {
    this.stuck = true;
    try {
      if (this.#open) return await post(`${this.path}/steer`, { content, run: this.#open.run }, key);
    } catch (error) {
      if (error.type !== "no_such_run") throw error; // the turn has just ended, so these words begin the next
    }
    return post(`${this.path}/prompt`, { content }, key);
  }

  async #withdraw(number) {
    const withdrawn = await this.composer.attempt(() => post(`${this.path}/withdraw`, { number }));
    if (withdrawn) this.composer.focus();
  }

  #park(park) {
    const wake = () => this.composer.attempt(() => post(`${this.path}/wake`, { park: park.seq }));
    if (this.#wait.contains(document.activeElement)) this.composer.focus();
    fill(this.#wait, park && waitCard(park, wake));
    this.#doing("");
  }

  #setOpen(user) {
    this.#open = user;
    this.composer.running = Boolean(user);
    this.#ask(null);
  }

  #overlapping() {
    const { length } = this.transcript.running;
    return length > 1 ? `${length} calls are running` : "";
  }

  #doing(text) {
    refill(this.#activity, text, () => text && [icon("ring"), text]);
  }

  /** The focus is left where it is: an Enter that was meant for a message must never allow a command. */
  #ask(question) {
    const answer = (verdict, reason) =>
      this.composer.attempt(() => post(`${this.path}/answer`, { question: question.seq, verdict, reason }));
    if (this.#question.contains(document.activeElement)) this.composer.focus();
    fill(this.#question, question && questionCard(question, answer));
    this.#doing("");
  }

  #drawPlan(tasks) {
    const done = tasks.filter((task) => task.status === "completed").length;
    const now = tasks.find((task) => task.status === "in_progress");
    const items = tasks.map(({ text, status = "pending" }) =>
      h("li", { "data-status": status }, icon(TASK_ICONS[status]), text),
    );
    const summary = h("summary", h("b", `Plan ${done}/${tasks.length}`), now?.text);
    const open = this.#plan.firstChild?.open ?? false;
    fill(this.#plan, tasks.length > 0 && h("details.plan", { open }, summary, h("ol", items)));
  }

  #state() {
    if (!this.#open) return ["idle", "idle"];
    return turnState(this.#question.firstChild ? "permission" : this.#wait.firstChild?.dataset.awaits);
  }

  #drawHead() {
    const { id, title, chat, parent, workspace } = this.session;
    const meter = this.#meter;
    const usage = meter?.usage ?? this.session.usage;
    const [tone, state] = this.#state();
    const figure = (value, name) => h("span.figure", h("b", value), name);
    refill(this.#head, [title, state, meter], () => [
      h(
        ".about",
        h(".title", h("h1", title || "New session"), badge(tone, state)),
        h("small", h("code", { title: workspace }, id), chat && ` · chat ${chat}`, meter?.model && ` · ${meter.model}`),
        parent && h("small", "Delegated by ", sessionLink(parent, parent)),
      ),
      h(
        ".figures",
        meter?.window > 0 && figure(`${Math.round((100 * meter.fill) / meter.window)}%`, "context"),
        figure(count(tokens(usage)), "tokens"),
        usage.budget_usd > 0 && figure(cost(usage), "cost"),
        !parent && h("a.button.to-changes", { href: `#${this.path}?changes` }, "Changes"),
        h("a.button", { href: `#/logs?session=${id}` }, "Logs"),
      ),
    ]);
  }

  /** New text keeps the end in view, unless the reader has scrolled up. */
  #stickToEnd() {
    const { scroller } = this;
    let top = 0;
    this.stuck = true;
    scroller.addEventListener("scroll", () => {
      const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
      this.stuck = atEnd || (this.stuck && scroller.scrollTop >= top);
      top = scroller.scrollTop;
    });
    scroller.addEventListener("click", (event) => {
      if (event.target.closest("summary")) this.stuck = false;
    });
    const observer = new ResizeObserver(() => this.stuck && scroller.scrollTo(0, scroller.scrollHeight));
    [this.column, scroller].forEach((element) => observer.observe(element));
    this.signal.addEventListener("abort", () => observer.disconnect());
  }
}
