// A session's events, as a page. Replay and live events take the same path.

import { addressOf } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { dateAndTime, dotted, duration, spent } from "../lib/format.js";
import { marker, problem, routineLink } from "../lib/widgets.js";
import { CallCard, picture } from "./calls.js";
import { prose, Words } from "./words.js";

export class Transcript {
  node = h(".transcript", { role: "log", "aria-live": "off", "aria-label": "Transcript" });
  #session;
  #signal;
  /** @type {HTMLElement | null} */
  #turn = null;
  #began = 0;
  /** @type {Words | null} */
  #words = null;
  /** @type {Map<string, CallCard>} */
  #calls = new Map();
  #before = ""; // the id of the snapshot that opened the turn's last span
  #changed = false; // whether the turn changed files
  /** @type {HTMLElement | null} */
  #lap = null; // the marker of the last try in an outage, which may have hundreds

  /** @param {string} session @param {AbortSignal} signal */
  constructor(session, signal) {
    this.#session = session;
    this.#signal = signal;
  }

  /** @param {SessionEvent} event */
  show({ name, data }) {
    if (name === "said") this.#said(data);
    else if (name === "output") this.#cardOf(data)?.print(data);
    else if (name === "record") this.#record(data);
    else if (name === "ended") this.#ended(data);
  }

  /** @param {number} number */
  turn(number) {
    return number > 0 ? this.node.querySelector(`:scope > [data-turn="${number}"]`) : null;
  }

  /** The cards of the calls that are under way. */
  get running() {
    return [...this.#calls.values()].filter((card) => card.state === "running");
  }

  /** @param {{reply: number, index: number}} about */
  #cardOf({ reply, index }) {
    return this.#calls.get(`${reply}.${index}`);
  }

  /** @param {Said} said */
  #said(said) {
    if (said.anew && said.lane === "text") {
      this.#closeWords({ partial: true });
      this.#add(marker(said.display.words ?? "", "again"));
    }
    if (!this.#words) {
      this.#words = new Words();
      this.#add(this.#words.node);
    }
    this.#words.add(said);
  }

  /** A kind of record that has no case here is shown by its words, if it has any. @param {Shown<api.AnyRecord>} record */
  #record(record) {
    const { words = "", text } = record.display;
    switch (record.kind) {
      case "user":
        this.#began = record.time;
        this.#turn = h("article.turn", { "data-turn": record.turn });
        this.node.append(this.#turn);
        return this.#add(this.#message(record));
      case "steer":
        return this.#add(this.#message(record));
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
        return this.#snapshot(record);
      case "undone":
        return this.#add(marker(words, "again"));
      case "wake":
      case "queued":
        return;
      case "withdrawn":
        return this.#add(marker(words, "dash"));
      case "question":
        return this.#cardOf(record)?.ask(record);
      case "answer":
        if (words) this.#add(marker(words, "dash"));
        return this.#cardOf(record)?.answered();
      case "dispatch":
        return this.#cardOf(record)?.dispatched();
      case "result":
        return this.#cardOf(record)?.finish(record);
      case "resume":
        return this.#add(h(".survived", marker(words, "shield")));
      case "miss":
        return words && this.#miss(record, marker(words, "again"));
      case "summary":
        return this.#add(h("details.thought", h("summary", words), h(".prose", prose(text))));
      case "rewind":
        this.#rewind(record.to_turn);
        return this.#add(marker(words, "again"));
      default:
        return words && this.#add(marker(words));
    }
  }

  /** @param {Ended} ended */
  #ended({ turn, time, outcome, turn_usage: usage, census, display: { words } }) {
    this.#closeWords({ partial: true });
    for (const card of this.#calls.values()) card.abandon();
    this.#calls.clear();
    const href = addressOf(`sessions/${this.#session}`, { changes: 1, turn });
    const took = time > this.#began && duration(time - this.#began);
    const changes = this.#changed && h("a", { href }, "What it changed");
    const ending = words && (outcome === "failed" ? problem(words) : marker(words));
    this.#add(h("footer", ending, h("span", dotted([`Turn ${turn}`, took, ...spent(usage), census, changes]))));
    this.#changed = false;
    this.#turn = this.#lap = null;
  }

  /** @param {Shown<api.Reply | api.Check>} reply */
  #reply({ seq, calls, display }) {
    this.#closeWords({ partial: false });
    this.#lap = null;
    calls.forEach((call, index) => {
      const card = new CallCard(call, display.calls?.[index].brief ?? "", this.#session, this.#signal);
      this.#calls.set(`${seq}.${index}`, card);
      this.#add(card.node);
    });
  }

  /** @param {Shown<api.Snapshot>} snapshot */
  #snapshot({ id, closes, display }) {
    if (!id) this.#add(marker(display.words ?? ""));
    else if (closes) this.#changed ||= id !== this.#before;
    else this.#before = id;
  }

  /** @param {api.Miss} miss @param {HTMLElement} node */
  #miss({ remedy }, node) {
    if (remedy === "wait") {
      this.#lap?.remove();
      this.#lap = node;
    }
    this.#add(node);
  }

  /** @param {Shown<api.User | api.Steer>} said */
  #message(said) {
    const { kind, content, speaker, time, origin, images = [], files = [] } = said;
    const terms = said.kind === "user" ? termsOf(said) : ["steered"];
    const about = dotted([speaker, origin && ["routine ", routineLink(origin.routine)], ...terms, dateAndTime(time)]);
    const pictures = images.map((image) => picture(this.#session, image, this.#signal));
    const names = files.map((name) => h("div", h("small", `[file: ${name}]`)));
    return h(`.user.from-${kind}`, h(".bubble", content, names, pictures), h("small", about));
  }

  /** @param {number} kept */
  #rewind(kept) {
    const children = /** @type {HTMLElement[]} */ ([...this.node.children]);
    const first = children.findIndex((child) => Number(child.dataset.turn) > kept);
    if (first >= 0) for (const child of children.slice(first)) child.remove();
  }

  /** @param {{partial: boolean}} how */
  #closeWords(how) {
    this.#words?.close(how);
    this.#words = null;
  }

  /** @param {Node} node */
  #add(node) {
    (this.#turn ?? this.node).append(node);
  }
}

/** @param {Shown<api.User>} prompt */
function termsOf({ unattended, allow_all, check }) {
  return [unattended && "detached", allow_all && "calls allowed in advance", check && `until \`${check}\` succeeds`];
}
