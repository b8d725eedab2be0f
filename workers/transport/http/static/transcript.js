// A session's events, as a page. Replay and live events take the same path.

import { CallCard, picture } from "./calls.js";
import { badge, fill, h, icon, problem } from "./dom.js";
import { cost, count, duration, moment, tokens } from "./format.js";

const marker = (words, symbol = "alert", style = "") => h(`.marker${style}`, icon(symbol), h("span", words));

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
  #before = ""; // the id of the snapshot that opened the turn's last span
  #changed = false; // whether the turn changed files
  #lap = null; // the marker of the last try in an outage, which may have hundreds

  constructor(session, signal) {
    Object.assign(this, { session, signal });
  }

  said({ text, lane, anew, display }) {
    if (anew && lane === "text") {
      this.#closeWords({ partial: true });
      this.#add(marker(display.words, "again"));
    }
    if (!this.#words) this.#add((this.#words = new Words()).node);
    this.#words.add(lane, text, anew);
  }

  output(printed) {
    this.#calls.get(`${printed.reply}.${printed.index}`)?.print(printed);
  }

  /** The cards of the calls that are under way. */
  get running() {
    return [...this.#calls.values()].filter((card) => card.node.dataset.state === "running");
  }

  /** A kind of record that has no case here is shown by its words, if it has any. */
  record(record) {
    const { words, text } = record.display;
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
      case "check":
        this.#add(marker(words, "circle"));
        return this.#reply(record);
      case "park": // the page shows a wait for as long as it lasts
        return ["time", "job"].includes(record.awaits) && this.running[0]?.set("waiting");
      case "snapshot":
        if (!record.id) return this.#add(marker(words));
        if (!record.closes) return (this.#before = record.id);
        return (this.#changed ||= record.id !== this.#before);
      case "undone":
        return this.#add(marker(words, "again"));
      case "wake":
      case "queued":
        return;
      case "withdrawn":
        return this.#add(marker(words, "dash"));
      case "question":
        return card?.ask(record);
      case "answer":
        if (words) this.#add(marker(words, "dash"));
        return card?.set(card.dispatched ? "running" : "pending");
      case "dispatch":
        if (card) card.dispatched = true; // a delegate goes on running after each question of its own
        return card?.set("running");
      case "result":
        return card?.finish(record);
      case "resume":
        return this.#add(marker(words, "shield", ".survived"));
      case "miss":
        return words && this.#miss(record);
      case "summary":
        return this.#add(h("details.thought", h("summary", words), h(".prose", build(text))));
      case "rewind":
        this.#rewind(record.to_turn);
        return this.#add(marker(words, "again"));
      default:
        return words && this.#add(marker(words));
    }
  }

  ended({ turn, time, outcome, turn_usage: usage, census, display: { words } }) {
    this.#closeWords({ partial: true });
    for (const card of this.#calls.values()) {
      if (["pending", "asking", "running", "waiting"].includes(card.node.dataset.state)) card.set("cancelled");
    }
    this.#calls.clear();
    const ending = words && (outcome === "failed" ? problem(words) : marker(words));
    const used = tokens(usage) > 0 && [`${count(tokens(usage))} tokens`, usage.cost_usd > 0 && cost(usage)];
    const facts = [`Turn ${turn}`, time > this.#began && duration(time - this.#began), used, census];
    const link = h("a", { href: `#/sessions/${this.session}?changes&turn=${turn}` }, "What it changed");
    const line = h("span", facts.flat().filter(Boolean).join(" · "), this.#changed && [" · ", link]);
    this.#add(h("footer", ending, line));
    this.#changed = false;
    this.#turn = this.#lap = null;
  }

  #reply({ seq, calls = [], display }) {
    this.#closeWords({ partial: false });
    this.#lap = null;
    calls.forEach((call, index) => {
      const card = new CallCard(call, display.calls[index], this.session, this.signal);
      this.#calls.set(`${seq}.${index}`, card);
      this.#add(card.node);
    });
  }

  #miss({ remedy, display }) {
    const node = marker(display.words, "again");
    if (remedy === "wait") {
      this.#lap?.remove();
      this.#lap = node;
    }
    this.#add(node);
  }

  #user({ kind, content, speaker, time, images = [], files = [], check, unattended, allow_all }) {
    const terms = [unattended && "detached", allow_all && "calls allowed in advance", check && `until \`${check}\` succeeds`];
    const about = [speaker, kind === "steer" && "steered", ...terms, moment(time)].filter(Boolean).join(" · ");
    const pictures = images.map((image) => picture(this.session, image, this.signal));
    const names = files.map((name) => h("div", h("small", `[file: ${name}]`)));
    return h(`.user.from-${kind}`, h(".bubble", content, names, pictures), h("small", about));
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

  #add(node) {
    (this.#turn ?? this.node).append(node);
  }
}
