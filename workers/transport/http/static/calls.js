// A tool call: its card in the transcript, and the question that asks whether it may run.

import { getBlob } from "./api.js";
import { diff } from "./diff.js";
import { badge, fill, h, icon, problem, sessionLink } from "./dom.js";
import { clock, duration } from "./format.js";

const STATES = {
  pending: ["circle", ""],
  asking: ["shield", "needs permission"],
  running: ["ring", ""],
  ok: ["check", ""],
  error: ["cross", "failed"],
  denied: ["dash", "denied"],
  cancelled: ["dash", "cancelled"],
  unknown: ["alert", "outcome unknown"],
};

const output = (text) => h("pre.output", { tabindex: 0 }, text);
const blobPath = (session, name) => `/sessions/${session}/blobs/${name}`;

function argumentsOf(call) {
  try {
    return Object(JSON.parse(call.arguments));
  } catch {
    return {};
  }
}

/** One line for the card's head. The plan's tools take lists and numbers, which read badly as JSON. */
function brief(call) {
  const { tasks, number, status } = argumentsOf(call);
  if (call.name === "plan" && Array.isArray(tasks)) return tasks.filter((task) => typeof task === "string").join(" · ");
  if (call.name === "task" && Number.isInteger(number) && typeof status === "string") {
    return `${number}: ${status.replace("_", " ")}`;
  }
  return call.subject;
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

  constructor(call, session, signal) {
    Object.assign(this, { call, session, signal });
    const summary = h("summary", this.#mark, h("b", call.name), h("code", brief(call).slice(0, 300)), this.#facts);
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

  finish({ status, text, facts = {}, images = [], diff: change, blob }) {
    const changed = change && diff(change.old, change.new);
    this.set(
      status,
      changed && [h("ins", `+${changed.added}`), h("del", `−${changed.removed}`)],
      Boolean(facts.exit_code) && h("span", `exit ${facts.exit_code}`),
      facts.seconds >= 0 && !changed && h("span", duration(facts.seconds)),
    );
    const long = this.call.subject.length > 50 || this.call.subject.includes("\n");
    const shown = changed ? changed.node : !images.length && output(text || "No output.");
    fill(
      this.#body,
      long && h("pre.output.subject", this.call.subject),
      shown || [text && output(text), images.map((image) => picture(this.session, image, this.signal))],
      blob && h("button.quiet", { onclick: () => this.#save(blob) }, "Save the whole output"),
      facts.session && h("p", sessionLink(facts.session, "Open the session that did this")),
    );
    if (changed || images.length || status === "unknown") this.node.open = true;
  }

  async #save(blob) {
    const href = URL.createObjectURL(await getBlob(blobPath(this.session, blob)));
    h("a", { href, download: `${this.call.name}-output.txt` }).click();
    this.signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  }
}

/** It shows all that would be done: the whole command, or the whole change. */
export function questionCard({ about, reason, expires }, answer) {
  const given = argumentsOf(about);
  const change = { write_file: ["", given.content], edit_file: [given.old, given.new] }[about.name];
  // The second half of a double click would land on the next question, unread.
  const button = (style, verdict, label) =>
    h(`button${style}`, { onclick: ({ detail }) => detail < 2 && answer(verdict) }, label);
  return h(
    "section.question",
    { role: "group", "aria-label": "Permission" },
    h("header", icon("shield"), h("b", "Allow ", h("code", about.name), "?"), badge("warn", `until ${clock(expires)}`)),
    h("p", reason),
    about.subject && output(about.subject),
    Array.isArray(change) && change.every((text) => typeof text === "string") && diff(...change).node,
    h(
      ".buttons",
      button(".primary", "allow", "Allow"),
      button("", "allow_always", "Always allow"),
      button("", "deny", "Deny"),
      button(".quiet", "deny_always", "Always deny"),
    ),
  );
}
