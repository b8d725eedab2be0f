// What holds a session up: the wait of its turn, and the prompts that are queued behind that turn.

import { fill, h, icon, sessionLink } from "./dom.js";
import { moment, period, plural } from "./format.js";

const SHOWN_CHARACTERS = 2000;

/** For a `park` record. A helper's own page has the means to end its waits. */
export function waitCard(park, wake) {
  const { awaits, about, child, others = [], display } = park;
  // The second half of a double click could end the next wait too.
  const label = awaits === "job" ? "Go on now" : "Try now";
  const tryNow = h("button", { onclick: ({ detail }) => detail < 2 && wake() }, icon("again"), label);
  const helpers = [child, ...others].map((id, n) => sessionLink(id, `Helper ${n + 1}`));
  return h(
    "section.wait",
    { role: "group", "aria-label": "Wait", "data-awaits": awaits },
    icon("clock"),
    h(
      "",
      h("b", `Waiting for ${display.awaited}`),
      " ",
      h("span", period(park)),
      about && h("p", about),
      display.advice && h("p", display.advice),
      others.length > 0 && h("p.helpers", helpers),
    ),
    child ? !others.length && sessionLink(child, "Open its session") : tryNow,
  );
}

export class Queue {
  #rows = new Map(); // by the prompt's number
  #count = h("b");
  #list = h("ol");
  node = h("section.queue", { role: "group", "aria-label": "Queued prompts", hidden: true }, this.#count, this.#list);

  /** `prompts` are those queued now, since the replay may begin after their records. */
  constructor(prompts, withdraw) {
    this.withdraw = withdraw;
    prompts.forEach((prompt) => this.#add(prompt));
    this.#drawCount();
  }

  record({ kind, seq, time, prompt, queued }) {
    if (kind === "queued") this.#add({ ...prompt, number: seq, time });
    else if (["withdrawn", "user", "steer"].includes(kind) && queued) this.#remove(queued);
    // Nothing is queued at a rewind, and a replay lacks the turns that it undid.
    else if (kind === "rewind") [...this.#rows.keys()].filter((n) => n < seq).forEach((n) => this.#remove(n));
    else return;
    this.#drawCount();
  }

  #add({ number, time, content, speaker }) {
    if (this.#rows.has(number)) return;
    const text = content.slice(0, SHOWN_CHARACTERS).trim() || "An image";
    const onclick = ({ detail }) => detail < 2 && this.withdraw(number);
    const row = h(
      "li",
      h("span", { title: text }, text),
      h("small", [`#${number}`, speaker, moment(time)].filter(Boolean).join(" · ")),
      h("button.quiet", { "aria-label": `Withdraw prompt ${number}`, onclick }, "Withdraw"),
    );
    const later = [...this.#rows.keys()].filter((other) => other > number);
    this.#list.insertBefore(row, this.#rows.get(Math.min(...later)) ?? null);
    this.#rows.set(number, row);
  }

  #remove(number) {
    this.#rows.get(number)?.remove();
    this.#rows.delete(number);
  }

  #drawCount() {
    this.node.hidden = !this.#rows.size;
    fill(this.#count, plural(this.#rows.size, "queued prompt"));
  }
}
