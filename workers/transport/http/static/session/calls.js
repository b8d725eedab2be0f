// A tool call's card in the transcript.

import { getBlob } from "../lib/api.js";
import { fill, h, whenUnselected } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { withoutColours } from "../lib/text.js";
import { output, problem, sessionLink, Trouble } from "../lib/widgets.js";
import { diffCounts, diffLines } from "./diff.js";
import { LiveOutput } from "./output.js";

const STATES = /** @type {const} */ ({
  pending: ["circle", ""],
  asking: ["shield", "needs permission"],
  running: ["ring", ""],
  waiting: ["clock", "waiting"],
  ok: ["check", ""],
  error: ["cross", "failed"],
  denied: ["dash", "denied"],
  cancelled: ["dash", "cancelled"],
  unknown: ["alert", "outcome unknown"],
});

/** A blob needs the token too, so it is fetched and not linked.
 * @param {string} session @param {string} blob @param {AbortSignal} signal */
async function blobAddress(session, blob, signal) {
  const address = URL.createObjectURL(await getBlob(session, blob));
  signal.addEventListener("abort", () => URL.revokeObjectURL(address));
  return address;
}

/** @param {string} session @param {api.Image} image @param {AbortSignal} signal */
export function picture(session, { blob }, signal) {
  const link = h("a.picture", { target: "_blank" });
  blobAddress(session, blob, signal).then(
    (address) => {
      link.href = address;
      fill(link, h("img", { src: address, alt: "An image in this session" }));
    },
    (error) => link.replaceWith(problem(error)),
  );
  return link;
}

export class CallCard {
  /** @type {keyof typeof STATES} */
  state = "pending";
  #call;
  #session;
  #signal;
  #mark = h("span.mark");
  #facts = h("span.facts");
  #body = h(".call-body");
  #wasDispatched = false;
  /** @type {LiveOutput | null} */
  #live = null;
  /** @type {api.Display["diff"]} */
  #proposed = null; // the change that was asked about

  /** @param {ShownCall} call @param {string} brief @param {string} session @param {AbortSignal} signal */
  constructor(call, brief, session, signal) {
    this.#call = call;
    this.#session = session;
    this.#signal = signal;
    this.node = h(
      "details.call",
      h("summary", this.#mark, h("b", call.name), h("code", brief), this.#facts),
      this.#body,
    );
    fill(this.#body, output(call.subject || "No arguments."));
    this.set("pending");
  }

  /** @param {keyof typeof STATES} state @param {Child[]} facts */
  set(state, ...facts) {
    const [mark, word] = STATES[state] ?? STATES.unknown;
    this.state = this.node.dataset.state = state;
    fill(this.#mark, icon(mark));
    fill(this.#facts, facts, word && h("span", word));
  }

  /** @param {Shown<api.Question>} question */
  ask({ relayed, display }) {
    this.#proposed = relayed ? null : display.diff;
    this.set("asking");
  }

  /** A delegate goes on running after each question of its own. */
  answered() {
    this.set(this.#wasDispatched ? "running" : "pending");
  }

  dispatched() {
    this.#wasDispatched = true;
    this.set("running");
  }

  /** Its turn has ended. */
  abandon() {
    if (["pending", "asking", "running", "waiting"].includes(this.state)) this.set("cancelled");
  }

  /** @param {Printed} printed */
  print({ text, pending }) {
    if (!this.#live) {
      this.#live = new LiveOutput();
      fill(this.#body, this.#subject(), this.#live.node);
      this.node.open = true;
    }
    this.#live.add(text, pending);
  }

  /** @param {Shown<api.Result>} result */
  finish(result) {
    const { status, facts: { job, exit_code, seconds } = {}, images = [], display } = result;
    this.set(
      status,
      display.diff && diffCounts(display.diff.added, display.diff.removed),
      Boolean(job) && h("span", `job ${job}`),
      Boolean(exit_code) && h("span.nonzero", `exit ${exit_code}`),
      typeof seconds === "number" && !display.diff && h("span", duration(seconds)),
    );
    if (display.diff || images.length || status === "unknown") this.node.open = true;
    whenUnselected(this.#body, () => this.#showResult(result));
  }

  /** @param {Shown<api.Result>} result */
  #showResult({ text, facts = {}, images = [], blob, display: { diff } }) {
    const place = this.#live?.place;
    this.#live = null;
    const shown = diff ? diffLines(diff) : (text || !images.length) && output(withoutColours(text) || "No output.");
    fill(
      this.#body,
      this.#subject(),
      shown,
      images.map((image) => picture(this.#session, image, this.#signal)),
      !diff && this.#proposed && [h("p", "This change was not made:"), diffLines(this.#proposed)],
      blob && this.#saveButton(blob),
      typeof facts.session === "string" && h("p", sessionLink(facts.session, "Open the session that did this")),
    );
    if (place && shown) shown.scrollTop = place;
  }

  /** Where the summary cannot show it whole. */
  #subject() {
    const { subject } = this.#call;
    return (subject.length > 50 || subject.includes("\n")) && h("pre.output.subject", subject);
  }

  /** @param {string} blob */
  #saveButton(blob) {
    const trouble = new Trouble();
    const save = async () => {
      const href = await blobAddress(this.#session, blob, this.#signal);
      h("a", { href, download: `${this.#call.name}-output.txt` }).click();
    };
    return [trouble.button("Save the whole output", save, { class: "quiet" }), trouble.node];
  }
}
