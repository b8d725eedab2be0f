// What holds a session up: the wait of its turn, and the prompts that are queued behind that turn.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dotted, moment, period, plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { sessionLink, withCode } from "../lib/widgets.js";
import { Panel } from "./panel.js";

const SHOWN_CHARACTERS = 2000;

/** A helper's own page has the means to end its waits.
 * @param {string} session @param {Shown<api.Park>} park @param {import("../lib/widgets.js").Trouble} trouble */
export function waitCard(session, park, trouble) {
  const { awaits, about, child, others, since, until, display } = park;
  const wake = () => post("/sessions/{session}/wake", { session }, { park: park.seq });
  const times =
    awaits === "model" && until ? `since ${moment(since)}. The next try is at ${moment(until)}.` : period(park);
  return h(
    "section.wait",
    { role: "group", "aria-label": "Wait", "data-awaits": awaits },
    icon("clock"),
    h(
      "",
      h("b", `Waiting for ${display.awaited}`),
      " ",
      h("span", times),
      about && h("p", about),
      display.advice && h("p", withCode(display.advice)),
    ),
    child && !others && sessionLink(child, "Open its session"),
    !child && trouble.button([icon("again"), awaits === "job" ? "Go on now" : "Try now"], wake),
  );
}

export class Queue extends Panel {
  #session;
  #trouble;
  #prompts;

  /** @param {api.Session} session @param {import("../lib/widgets.js").Trouble} trouble */
  constructor(session, trouble) {
    super("Queued prompts");
    this.#session = session;
    this.#trouble = trouble;
    this.#prompts = session.queue;
    this.#show();
  }

  /** @param {Shown<api.AnyRecord>} record */
  record(record) {
    if (record.seq <= this.#session.seq) return; // a replay is of the past
    if (record.kind === "queued") {
      const { content, key = "", speaker = null } = record.prompt;
      this.#prompts = [...this.#prompts, { number: record.seq, time: record.time, key, content, speaker }];
    } else if ("queued" in record) this.#prompts = this.#prompts.filter(({ number }) => number !== record.queued);
    else return;
    this.#show();
  }

  #show() {
    const rows = this.#prompts.map((prompt) => ({
      ...prompt,
      content: prompt.content.slice(0, SHOWN_CHARACTERS).trim(),
    }));
    this.draw(
      { title: plural(rows.length, "queued prompt"), open: true },
      rows,
      ({ number, time, content, speaker }) => {
        const withdraw = () => post("/sessions/{session}/withdraw", { session: this.#session.id }, { number });
        return h(
          "li.entry",
          h("span.what", { title: content }, content || "An image"),
          h("small", dotted([`#${number}`, speaker, moment(time)])),
          this.#trouble.button("Withdraw", withdraw, { class: "quiet", "aria-label": `Withdraw prompt ${number}` }),
        );
      },
    );
  }
}
