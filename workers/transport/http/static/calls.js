// A tool call: its card in the transcript, and the question that asks whether it may run.

import { getBlob } from "./api.js";
import { badge, fill, h, icon, problem, sessionLink } from "./dom.js";
import { duration, period, plural } from "./format.js";
import { LiveOutput } from "./output.js";

const STATES = {
  pending: ["circle", ""],
  asking: ["shield", "needs permission"],
  running: ["ring", ""],
  waiting: ["clock", "waiting"],
  ok: ["check", ""],
  error: ["cross", "failed"],
  denied: ["dash", "denied"],
  cancelled: ["dash", "cancelled"],
  unknown: ["alert", "outcome unknown"],
};
const DIFF_TAGS = { "+": "ins", "-": "del", " ": "span", "\\": "span.gap" };

const output = (text) => h("pre.output", { tabindex: 0 }, text);
const blobPath = (session, name) => `/sessions/${session}/blobs/${name}`;

export function diffLines({ lines, left_out, starts = [] }) {
  const places = [...starts];
  const gap = () => h("span.gap", places.length ? `⋯ line ${places.shift()}` : "⋯");
  const first = places[0] > 1 ? gap() : void places.shift();
  const row = (line) => (line === "@" ? gap() : h(DIFF_TAGS[line[0]], `${line[0]} ${line.slice(1)}`));
  const shown = h("pre.diff", { tabindex: 0 }, first);
  for (const line of lines) shown.append(row(line)); // one by one, since a call takes only so many arguments
  if (left_out > 0) shown.append(h("span.gap", `And ${plural(left_out, "more line")}.`));
  return shown;
}

/** An image needs the token too, so it is fetched and not linked. */
export function picture(session, { blob }, signal) {
  const link = h("a.picture", { target: "_blank" });
  getBlob(blobPath(session, blob)).then(
    (data) => {
      link.href = URL.createObjectURL(data);
      signal.addEventListener("abort", () => URL.revokeObjectURL(link.href));
      fill(link, h("img", { src: link.href, alt: "An image in this session" }));
    },
    (error) => link.replaceWith(problem(error.message)),
  );
  return link;
}

export class CallCard {
  #mark = h("span.mark");
  #facts = h("span.facts");
  #body = h(".call-body");
  #live = null;
  #proposed = null; // the change that was asked about

  constructor(call, { brief }, session, signal) {
    Object.assign(this, { call, session, signal });
    const summary = h("summary", this.#mark, h("b", call.name), h("code", brief), this.#facts);
    this.node = h("details.call", summary, this.#body);
    fill(this.#body, output(call.subject || "No arguments."));
    this.set("pending");
  }

  set(state, ...facts) {
    const [mark, word] = STATES[state] ?? STATES.unknown;
    this.node.dataset.state = state;
    fill(this.#mark, icon(mark));
    fill(this.#facts, facts, word && h("span", word));
  }

  ask({ relayed, display }) {
    this.#proposed = !relayed && display.diff;
    this.set("asking");
  }

  print({ text, pending }) {
    if (!this.#live) {
      this.#live = new LiveOutput();
      fill(this.#body, this.#subject(), this.#live.node);
      this.node.open = true;
    }
    this.#live.add(text, pending);
  }

  finish({ status, text, facts = {}, images = [], blob, display: { diff } }) {
    const place = this.#live?.place;
    this.#live = null;
    this.set(
      status,
      diff && [h("ins", `+${diff.added}`), h("del", `−${diff.removed}`)],
      facts.job && h("span", `job ${facts.job}`),
      Boolean(facts.exit_code) && h("span", `exit ${facts.exit_code}`),
      facts.seconds >= 0 && !diff && h("span", duration(facts.seconds)),
    );
    const shown = diff ? diffLines(diff) : !images.length && output(text || "No output.");
    fill(
      this.#body,
      this.#subject(),
      shown || [text && output(text), images.map((image) => picture(this.session, image, this.signal))],
      !diff && this.#proposed && [h("p", "This change was not made:"), diffLines(this.#proposed)],
      blob && h("button.quiet", { onclick: () => this.#save(blob) }, "Save the whole output"),
      facts.session && h("p", sessionLink(facts.session, "Open the session that did this")),
    );
    if (diff || images.length || status === "unknown") this.node.open = true;
    if (place && shown) shown.scrollTop = place;
  }

  /** Where the summary cannot show it whole. */
  #subject() {
    const { subject } = this.call;
    return (subject.length > 50 || subject.includes("\n")) && h("pre.output.subject", subject);
  }

  async #save(blob) {
    const href = URL.createObjectURL(await getBlob(blobPath(this.session, blob)));
    h("a", { href, download: `${this.call.name}-output.txt` }).click();
    this.signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  }
}

/** It shows all that would be done: the whole command, or the whole change. */
export function questionCard({ about, reason, time, expires, display }, answer) {
  const why = h("input", { "aria-label": "Reason for a denial", placeholder: "If you deny it, tell the model why" });
  const give = (verdict) => answer(verdict, verdict.startsWith("deny") ? why.value.trim() : "");
  const open = badge("warn", period({ since: time, until: expires }));
  // The second half of a double click would land on the next question, unread.
  const button = (style, verdict, label) =>
    h(`button${style}`, { onclick: ({ detail }) => detail < 2 && give(verdict) }, label);
  const { always = [], never = [] } = display;
  const scope = (label, rules) =>
    rules.length > 0 && h("p.always", `“${label}” holds in this session for `, rules.map((rule) => h("code", rule)));
  return h(
    "section.question",
    { role: "group", "aria-label": "Permission" },
    h("header", icon("shield"), h("b", "Allow ", h("code", about.name), "?"), open),
    h("p", reason.split("`").map((part, n) => (n % 2 ? h("code", part) : part))),
    output(display.proposal),
    display.diff && diffLines(display.diff),
    `${always}` === `${never}` ? scope("Always", always) : [scope("Always allow", always), scope("Always deny", never)],
    why,
    h(
      ".buttons",
      button(".primary", "allow", "Allow"),
      always.length > 0 && button("", "allow_always", "Always allow"),
      button("", "deny", "Deny"),
      never.length > 0 && button(".quiet", "deny_always", "Always deny"),
    ),
  );
}
