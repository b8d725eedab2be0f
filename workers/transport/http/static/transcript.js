// A session's events, as a page. Replay and live events take the same path.

import { CallCard, picture } from "./calls.js";
import { badge, fill, h, icon, problem } from "./dom.js";
import { clock, cost, count, duration, tokens } from "./format.js";

const STOPS = {
  max_tokens: "cut off at the length limit",
  max_turn_requests: "stopped at the limit of rounds",
  refusal: "the model refused",
  cancelled: "cancelled",
};
const REMEDIES = {
  retry: "Trying again",
  refresh: "Reading the key again",
  drop_images: "Trying again without images",
  compact: "Making room in the context",
  shorten: "Asking for a shorter reply",
  fall_back: "Trying the next model",
};

/** The nodes of Markdown that the server has parsed. */
const build = (nodes = []) =>
  nodes.map((node) => (node.tag ? h(node.tag, node.attributes ?? {}, build(node.children)) : node));

/** One reply. It is plain text while it streams, and is rendered when its record arrives. */
class Words {
  #written = { text: new Text(), thought: new Text() };
  #prose = { text: h(".prose"), thought: h(".prose") };
  #thinking = h("details.thought", { hidden: true }, h("summary", "Thinking"), this.#prose.thought);
  node = h(".assistant.streaming", this.#thinking, this.#prose.text);

  add(lane, text, anew) {
    const written = this.#written[lane];
    if (anew) written.data = "";
    written.appendData(text);
    if (!written.isConnected) this.#show(lane, written.length > 0 && h("p", written));
  }

  /** A retry that broke off early has less than is already shown, and must not replace it. */
  render(record) {
    for (const [lane, written] of Object.entries(this.#written)) {
      if ((record[lane] ?? "").startsWith(written.data)) this.#show(lane, build(record.display[lane]));
    }
  }

  close({ partial }) {
    this.node.classList.remove("streaming");
    if (!partial) return;
    this.node.classList.add("partial");
    this.node.append(badge("warn", "partial: interrupted here"));
  }

  #show(lane, nodes) {
    fill(this.#prose[lane], nodes);
    this.#thinking.hidden = !this.#prose.thought.hasChildNodes();
  }
}

export class Transcript {
  node = h(".transcript", { role: "log", "aria-live": "off", "aria-label": "Transcript" });
  #turn = null;
  #began = 0;
  #words = null;
  #calls = new Map();

  constructor(session, signal) {
    Object.assign(this, { session, signal });
  }

  said({ text, lane, anew }) {
    if (anew && lane === "text") this.#closeWords({ partial: true });
    if (!this.#words) this.#add((this.#words = new Words()).node);
    this.#words.add(lane, text, anew);
  }

  record(record) {
    const card = this.#calls.get(`${record.reply}.${record.index}`);
    switch (record.kind) {
      case "user":
        this.#began = record.time;
        this.node.append((this.#turn = h("article.turn", { "data-turn": record.turn })));
        return this.#add(this.#user(record));
      case "steer":
        return this.#add(this.#user(record));
      case "partial":
        return this.#words?.render(record);
      case "reply":
        this.#words?.render(record);
        return this.#reply(record);
      case "question":
        return card?.set("asking");
      case "answer":
        if (record.verdict === "expired") this.#mark("", "dash", "Nobody answered the question in time");
        return card?.set(card.dispatched ? "running" : "pending");
      case "dispatch":
        if (card) card.dispatched = true; // a delegate goes on running after each question of its own
        return card?.set("running");
      case "result":
        return card?.finish(record);
      case "resume":
        return this.#mark(".survived", "shield", `Survived a restart at ${clock(record.time)} and went on`);
      case "miss":
        return (
          REMEDIES[record.remedy] && this.#mark("", "again", `${REMEDIES[record.remedy]}: ${record.problem.message}`)
        );
      case "notice":
        return this.#mark("", "alert", record.text);
      case "summary":
        return this.#add(
          h("details.thought", h("summary", "Context compacted"), h(".prose", build(record.display.text))),
        );
      case "rewind":
        return this.#rewind(record.to_turn);
    }
  }

  ended({ turn, time, stop_reason, problem: failure, refusal, turn_usage: usage, census }) {
    this.#closeWords({ partial: true });
    for (const card of this.#calls.values()) {
      if (["pending", "asking", "running"].includes(card.node.dataset.state)) card.set("cancelled");
    }
    this.#calls.clear();
    if (failure) this.#add(problem(`${failure.message} ${failure.hint ?? ""}`));
    else if (refusal) this.#mark("", "alert", `Refused, and left out of the model's context: ${refusal}`);
    const used = tokens(usage) > 0 && [`${count(tokens(usage))} tokens`, usage.cost_usd > 0 && cost(usage)];
    const facts = [
      `Turn ${turn}`,
      STOPS[stop_reason],
      time > this.#began && duration(time - this.#began),
      used,
      census,
    ];
    this.#add(h("footer", facts.flat().filter(Boolean).join(" · ")));
    this.#turn = null;
  }

  #reply({ seq, calls = [] }) {
    this.#closeWords({ partial: false });
    calls.forEach((call, index) => {
      const card = new CallCard(call, this.session, this.signal);
      this.#calls.set(`${seq}.${index}`, card);
      this.#add(card.node);
    });
  }

  #user({ kind, content, speaker, time, images = [] }) {
    const about = [speaker, kind === "steer" && "steered", clock(time)].filter(Boolean).join(" · ");
    const pictures = images.map((image) => picture(this.session, image, this.signal));
    return h(`.user.from-${kind}`, h(".bubble", content, pictures), h("small", about));
  }

  #rewind(kept) {
    const children = [...this.node.children];
    const first = children.findIndex((child) => Number(child.dataset.turn) > kept);
    if (first >= 0) children.slice(first).forEach((child) => child.remove());
  }

  #closeWords(how) {
    this.#words?.close(how);
    this.#words = null;
  }

  #mark(style, name, text) {
    this.#add(h(`.marker${style}`, icon(name), h("span", text)));
  }

  #add(node) {
    (this.#turn ?? this.node).append(node);
  }
}
