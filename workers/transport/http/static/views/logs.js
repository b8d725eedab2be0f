// The process log, newest last. Lines are only added, so a reader's place and selection hold.

import { addressOf, keepInAddress } from "../lib/address.js";
import { get, getOnce, poll } from "../lib/api.js";
import { fill, h, isSelected, keepingPlace, refill } from "../lib/dom.js";
import { timestamp } from "../lib/format.js";
import { offer, page, problem, select, sessionLink, Trouble, whenTyped } from "../lib/widgets.js";

const PAGE_LINES = 200;
const KEPT_LINES = 2000; // while it follows the end. A reader who has scrolled up is sent no more than twice that

/** @typedef {api.GET["/logs"]["parameters"]} Filter */

/** @param {Visit} visit */
export function logsView({ query, signal, stack }) {
  /** @param {string} name @param {string} label @param {Attributes} more */
  const input = (name, label, more) =>
    h("input", { type: "search", placeholder: label, "aria-label": label, value: query.get(name), ...more });
  const text = input("text", "Search the log", { "data-main-field": true });
  const session = input("session", "Session", { list: "sessions" });
  const sessions = h("datalist", { id: "sessions" });
  const worker = select("Worker", { "": "All workers" }, query.get("worker") ?? "");
  const event = select("Event", { "": "All events" }, query.get("event") ?? "");
  const problems = h("input", { type: "checkbox", checked: query.has("problems") });
  const routine = query.get("routine") ?? "";
  const filter = () => ({
    routine,
    session: session.value.trim(),
    worker: worker.value,
    event: event.value,
    text: text.value,
    problems: problems.checked,
  });

  get("/choices", {}).then(
    ({ events }) => offer(event, options("All events", events)),
    () => {}, // the frame tells why
  );
  stack.watch(signal, () => {
    const names = stack.status?.workers.map(({ name }) => name);
    if (names && worker.length <= 2) offer(worker, options("All workers", ["supervisor", ...names]));
    const recent = stack.recent?.sessions.map(({ id, title }) => [id, title]) ?? [];
    refill(sessions, recent, () => recent.map(([value, title]) => h("option", { value }, title)));
  });

  const place = h(".log");
  let reading = new AbortController();
  const read = () => {
    reading.abort();
    reading = new AbortController();
    fill(place, new Lines(filter(), AbortSignal.any([signal, reading.signal])).node);
  };
  const fields = [text, session, worker, event, problems];
  for (const field of fields) field.addEventListener("input", () => keepInAddress(filter()));
  whenTyped(fields, signal, read);
  read();
  const only = routine && h("a.button", { href: addressOf("logs"), title: "Show all lines" }, `Routine ${routine} ×`);
  const view = page(
    "Logs",
    [only, h("label", problems, "Problems only"), worker, event, session, sessions, text],
    place,
  );
  view.classList.add("fills");
  return view;
}

/** @param {string} all @param {string[]} names */
const options = (all, names) => Object.fromEntries(["", ...names].map((name) => [name, name || all]));

class Lines {
  #filter;
  #trouble = new Trouble();
  #lines = h(".card.lines", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "The process log" });
  #nothing = h("p.empty", "Reading…");
  #end = "";
  node = [this.#trouble.node, this.#lines];

  /** @param {Filter} filter @param {AbortSignal} signal */
  constructor(filter, signal) {
    this.#filter = { ...filter, limit: PAGE_LINES };
    this.#lines.append(this.#nothing);
    const ask = async () => {
      const isFull = !this.#follows && this.#lines.childElementCount > 2 * KEPT_LINES;
      return isFull ? null : getOnce("/logs", { ...this.#filter, after: this.#end }, signal);
    };
    poll(ask, {
      everyMs: 1000,
      signal,
      show: (found) => found && this.#append(found),
      refused: (why) => fill(this.#trouble.node, problem(why)),
    });
  }

  get #follows() {
    const { scrollHeight, scrollTop, clientHeight } = this.#lines;
    return scrollHeight - scrollTop - clientHeight < 40 && !isSelected(this.#lines);
  }

  /** @param {api.Lines} found */
  #append(found) {
    const lines = this.#lines;
    const follows = this.#follows;
    fill(this.#trouble.node);
    fill(this.#nothing, "No line matches.");
    if (found.lines.length) this.#nothing.remove();
    const rows = this.#rows(found, this.#end);
    if (rows[0] instanceof HTMLElement) rows[0].dataset.after = this.#end;
    lines.append(...rows);
    this.#end = found.end;
    if (!follows) return;
    if (lines.childElementCount > KEPT_LINES) this.#dropOldest();
    lines.scrollTop = lines.scrollHeight;
  }

  /** As far as the start of an answer, since the place of that is known. */
  #dropOldest() {
    const rows = /** @type {HTMLElement[]} */ ([...this.#lines.children]);
    const first = rows.findIndex((row, n) => row.dataset.after && n > rows.length - KEPT_LINES / 2);
    if (first < 0) return;
    for (const row of rows.slice(0, first)) row.remove();
    this.#lines.prepend(this.#gap("", rows[first].dataset.after ?? ""));
  }

  /** @param {api.Lines} found @param {string} after */
  #rows({ lines, earlier }, after) {
    return [...(earlier ? [this.#gap(after, earlier)] : []), ...lines.map(row)];
  }

  /** For the lines between two places. @param {string} after @param {string} before @returns {HTMLElement} */
  #gap(after, before) {
    const fillIn = async () => {
      const found = await get("/logs", { ...this.#filter, after, before });
      const anchor = button.nextElementSibling ?? this.#lines;
      keepingPlace(this.#lines, anchor, () => button.replaceWith(...this.#rows(found, after)));
    };
    const button = this.#trouble.button(after ? "Show the lines in between" : "Show earlier lines", fillIn, {
      class: "earlier",
    });
    return button;
  }
}

/** @param {api.Line} line */
function row({ time, worker, level, text, session, turn, event }) {
  return h(
    ".line",
    { "data-level": level },
    h("time", timestamp(time)),
    h("b", worker),
    h("b", { title: session }, session && sessionLink(session, turn ? `${session}#${turn}` : session, turn)),
    h("b", event ?? (level === "info" ? "" : level)),
    h("span", text),
  );
}
