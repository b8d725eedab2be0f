// One session: its transcript, and the means to prompt, steer, queue, wake, cancel and approve.

import { get, post } from "../lib/api.js";
import { fill, h, refill } from "../lib/dom.js";
import { follow } from "../lib/events.js";
import { icon } from "../lib/icons.js";
import { stateOf } from "../lib/states.js";
import { page, problem, Trouble } from "../lib/widgets.js";
import { Composer } from "./composer.js";
import { drawHead } from "./head.js";
import { Helpers } from "./helpers.js";
import { Jobs } from "./jobs.js";
import { Plan } from "./plan.js";
import { questionCard } from "./question.js";
import { PAGE_TURNS, Scroller } from "./scroller.js";
import { Standing } from "./standing.js";
import { Transcript } from "./transcript.js";
import { Queue, waitCard } from "./waiting.js";

const ENDS_A_WAIT = ["wake", "answer", "result", "cancel"];

/** @param {Visit} visit */
export function sessionView(visit) {
  const node = h(".session");
  get("/sessions/{session}", { session: visit.id, messages: false })
    .then((session) => (visit.signal.aborted ? null : new SessionPage(node, session, visit).follow()))
    .catch((error) => fill(node, page("Session", null, problem(error))));
  return node;
}

class SessionPage {
  #session;
  #visit;
  /** @type {Shown<api.User> | null} */
  #prompt = null; // of the last turn
  #isOpen = false;
  /** @type {State} */
  #state;
  /** @type {api.Meter | undefined} */
  #meter;
  #trouble = new Trouble();
  #head = h("header.session-head");
  #wait = h("", { "aria-live": "polite" });
  #question = h(".asking", { "aria-live": "assertive" });
  #activity = h(".activity", { role: "status" });
  #transcript;
  #scroller;
  #composer;
  #panels;

  /** @param {HTMLElement} node @param {api.Session} session @param {Visit} visit */
  constructor(node, session, visit) {
    const { id, signal, stack, outbox } = visit;
    this.#session = session;
    this.#visit = visit;
    this.#state = stateOf(session.state, session.waiting);
    this.#transcript = new Transcript(id, signal);
    this.#scroller = new Scroller(this.#transcript, this.#activity, visit);
    this.#composer = new Composer(visit, this.#trouble, {
      session: id,
      placeholder: "Message the agent…",
      send: (words, queued) => {
        outbox.add({ ...words, session: id, run: this.#isOpen && !queued ? this.#prompt?.run : undefined });
        this.#scroller.toEnd();
      },
      stop: () => post("/sessions/{session}/cancel", { session: id }, { turn: this.#prompt?.turn }),
    });
    const trouble = this.#trouble;
    this.#panels = [
      new Plan(session),
      new Standing(session, trouble),
      new Helpers(visit),
      new Jobs(visit, trouble),
      new Queue(session, trouble),
    ];
    const panels = this.#panels.map((panel) => panel.node);
    const dock = h(".column", h(".panels", panels, this.#wait), this.#question, this.#composer.node);
    fill(node, this.#head, this.#scroller.node, h(".dock", dock));
    stack.watch(signal, () => this.#drawHead());
    this.#composer.focus();
  }

  follow() {
    const span = { session: this.#session.id, turns: PAGE_TURNS, output: true };
    return follow(span, this.#visit.signal, (event) => {
      this.#transcript.show(event);
      if (event.name === "record") this.#record(event.data);
      else if (event.name === "ended") this.#ended(event.data);
      else this.#doing("");
      this.#drawHead();
    });
  }

  /** @param {Shown<api.AnyRecord>} record */
  #record(record) {
    for (const panel of this.#panels) panel.record(record);
    this.#meter = record.meter ?? this.#meter;
    this.#session.usage = record.meter?.usage ?? this.#session.usage;
    if (ENDS_A_WAIT.includes(record.kind)) this.#park(null);
    switch (record.kind) {
      case "user":
        if (!this.#prompt) this.#scroller.beginsWith(record.turn ?? 1);
        this.#session.title ||= record.content.slice(0, 80);
        this.#prompt = record;
        return this.#setOpen(true, stateOf("running"));
      case "request":
        return this.#doing(record.purpose === "summary" ? "Compacting the context" : "Waiting for the model");
      case "dispatch":
        return this.#doing(this.#overlapping() || record.display.words);
      case "cancel":
        return this.#doing("Stopping");
      case "park":
        return this.#park(record);
      case "question":
        return this.#ask(record);
      case "answer":
        return this.#ask(null);
      case "result":
        this.#ask(null);
        return this.#doing(this.#overlapping());
      case "rewind":
        return this.#setOpen(false, stateOf("idle"));
    }
  }

  /** @param {Ended} ended */
  #ended({ outcome, stop_reason, meter, usage }) {
    this.#meter = meter ?? this.#meter;
    this.#session.usage = usage;
    this.#park(null);
    this.#setOpen(false, stateOf(outcome === "done" && stop_reason !== "end_turn" ? "unfinished" : outcome));
    const { content, check: until, origin } = this.#prompt ?? {};
    // A routine's run and a helper's task have limits that a message from here would lack.
    if (outcome !== "failed" || !content || origin || this.#session.parent) return;
    const { id, outbox } = this.#visit;
    const retry = h("button", { title: "Send the same words again, as a message from here" }, icon("again"), "Retry");
    retry.addEventListener("click", () => {
      fill(this.#wait);
      outbox.add({ session: id, content, images: [], until });
      this.#composer.focus();
    });
    fill(this.#wait, h(".retry", retry));
  }

  /** @param {boolean} isOpen @param {State} state */
  #setOpen(isOpen, state) {
    this.#isOpen = isOpen;
    this.#state = state;
    this.#composer.running = isOpen;
    this.#replace(this.#wait, null);
    this.#ask(null);
  }

  /** @param {Shown<api.Park> | null} park */
  #park(park) {
    if (this.#isOpen) this.#state = stateOf("running", park);
    // A question has a card of its own.
    this.#replace(this.#wait, park && park.awaits !== "permission" && waitCard(this.#session.id, park, this.#trouble));
  }

  /** The focus is left where it is: an Enter that was meant for a message must never allow a command.
   * @param {Shown<api.Question> | null} question */
  #ask(question) {
    this.#replace(this.#question, question && questionCard(this.#session.id, question, this.#trouble));
  }

  /** @param {HTMLElement} place @param {Child} card */
  #replace(place, card) {
    if (place.contains(document.activeElement)) this.#composer.focus();
    fill(place, card);
    this.#doing("");
  }

  #overlapping() {
    const { length } = this.#transcript.running;
    return length > 1 ? `${length} calls are running` : "";
  }

  /** @param {string | undefined} text */
  #doing(text) {
    refill(this.#activity, [text], () => text && [icon("ring"), text]);
  }

  #drawHead() {
    const state = this.#visit.stack.asKnown(this.#state);
    const { title, usage } = this.#session;
    refill(this.#head, [title, usage, state, this.#meter], () => drawHead(this.#session, state, this.#meter));
  }
}
