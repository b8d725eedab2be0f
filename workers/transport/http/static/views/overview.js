// The first page, which answers "does anything need me?"

import { notifyButton } from "../frame/notifications.js";
import { addressOf } from "../lib/address.js";
import { get, getOnce, poll } from "../lib/api.js";
import { fill, h, refill, relist } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { stateOf } from "../lib/states.js";
import { load, save } from "../lib/storage.js";
import { badge, page, problem, section, sessionLink, Trouble } from "../lib/widgets.js";
import { questionCard } from "../session/question.js";
import { listRow, sessionSummary } from "./rows.js";
import { runsTable } from "./runs.js";
import { withStarter } from "./starter.js";

const MAX_CARDS = 5; // further questions get a row each
const MAX_DISMISSED = 500;
const MAX_RUNS = 20;
const LISTED = 50; // in each of the server's lists
const DAY_S = 86_400;

/** @param {Visit} visit */
export function overviewView(visit) {
  return withStarter(visit, new Overview(visit).node);
}

class Overview {
  #stack;
  #refresh;
  /** @type {api.Attention | null} */
  #attention = null;
  #verdict = h("p.verdict", { role: "status" });
  #trouble = h("");
  #lists = { questions: h(".stack"), wrong: h(".card.list"), open: h(".card.list") };
  #more = h("small");
  #sections = [
    section("Questions", this.#lists.questions),
    section("Failed or stopped", this.#lists.wrong),
    section("Running and waiting", this.#lists.open, this.#more),
  ];

  /** @param {Visit} visit */
  constructor({ stack, signal }) {
    this.#stack = stack;
    this.node = page("Overview", notifyButton(), this.#verdict, this.#trouble, this.#sections, lastRuns(signal));
    this.#refresh = poll(() => getOnce("/attention", {}, signal), {
      everyMs: 2000,
      signal,
      show: (attention) => {
        this.#attention = attention;
        fill(this.#trouble);
        this.#draw();
      },
      refused: (why) => {
        this.#attention = null;
        fill(this.#trouble, problem(why));
        this.#draw();
      },
    });
    stack.watch(signal, () => this.#draw());
  }

  #draw() {
    const { open = [], failed = [], routines, channels = [] } = this.#attention ?? {};
    const dismissed = new Set(load(localStorage, "dismissed", /** @type {string[]} */ ([])));
    const asking = open.filter(({ waiting }) => waiting?.awaits === "permission");
    const keyless = open.filter(
      ({ waiting, parent }) => waiting?.awaits === "key" && !open.some(({ id }) => id === parent),
    );
    const failures = failed.filter((one) => !dismissed.has(turnOf(one)));
    const others = open.filter((one) => !asking.includes(one) && !keyless.includes(one));

    const questions = asking.map((one, n) => ({
      id: one.id,
      title: one.title,
      wait: one.waiting,
      isCard: n < MAX_CARDS,
    }));
    relist(this.#lists.questions, questions, (one) => this.#question(one));
    /** @type {(import("./rows.js").Row & {dismisses?: string})[]} */
    const wrong = [
      ...keyless.map((one) => sessionSummary(one, this.#stack)),
      ...(routines ?? []).map((one) => stoppedRow(`Routine ${one.name}`, `routines/${one.name}`, one)),
      ...channels.map((one) => stoppedRow(`Channel ${one.name}`, "workers", one)),
      ...failures.map((one) => ({ ...sessionSummary(one, this.#stack), dismisses: turnOf(one) })),
    ];
    relist(this.#lists.wrong, wrong, (row) => listRow(row, row.dismisses && this.#dismissButton(row.dismisses)));
    relist(
      this.#lists.open,
      others.map((one) => sessionSummary(one, this.#stack)),
      (row) => listRow(row),
    );
    const total = this.#stack.status?.open_turns ?? 0;
    const href = addressOf("sessions", { state: "running,waiting" });
    refill(this.#more, total, () => total > LISTED && h("a", { href }, `All ${plural(total, "open turn")}`));
    for (const one of this.#sections) one.hidden = !one.lastElementChild?.hasChildNodes();
    this.#drawVerdict(asking.length + wrong.length, asking.length === LISTED || failed.length === LISTED);
  }

  /** @param {number} count of what needs the reader @param {boolean} mayBeMore */
  #drawVerdict(count, mayBeMore) {
    const isKnown = this.#attention?.routines && !this.#stack.health.advice;
    /** @type {State} */
    let verdict = ["good", "Nothing needs you."];
    if (count)
      verdict = ["warn", `${mayBeMore ? "At least " : ""}${plural(count, "thing")} need${count > 1 ? "" : "s"} you.`];
    else if (mayBeMore) verdict = ["idle", "More has failed than is listed here. See Sessions."];
    else if (!isKnown) verdict = ["idle", this.#attention ? "It is not known whether anything needs you." : "Looking…"];
    refill(this.#verdict, verdict, () => [h(`i.dot.${verdict[0]}`), verdict[1]]);
  }

  /** @param {{id: string, title: string, wait: api.Park | null, isCard: boolean}} asking */
  #question({ id, title, wait, isCard }) {
    const trouble = new Trouble();
    const card = h("", h("small", wait?.about));
    if (isCard) {
      trouble.attempt(async () => {
        const { question } = await get("/sessions/{session}/question", { session: id });
        const asked = /** @type {Shown<api.Question> | null} */ (question);
        fill(card, asked ? questionCard(id, asked, trouble, this.#refresh) : badge("idle", "answered"));
      });
    }
    return h(".asker", sessionLink(id, title || id), card, trouble.node);
  }

  /** In this browser only. @param {string} turn */
  #dismissButton(turn) {
    const onclick = () => {
      save(localStorage, "dismissed", [turn, ...load(localStorage, "dismissed", [])].slice(0, MAX_DISMISSED));
      this.#draw();
    };
    return h("button.quiet", { onclick }, "Dismiss");
  }
}

/** @param {api.Listed} session */
const turnOf = ({ id, turns }) => `${id}#${turns}`;

/** @param {string} title @param {string} path @param {api.Health | api.ChannelHealth} health */
function stoppedRow(title, path, { state, reason }) {
  return { href: addressOf(path), title, note: reason, state: stateOf(state), when: "" };
}

/** @param {AbortSignal} signal */
function lastRuns(signal) {
  const runs = h("");
  const node = section("Runs of the last 24 hours", runs, h("a", { href: addressOf("routines") }, "Routines"));
  node.hidden = true;
  const ask = () => getOnce("/runs", { since: new Date(Date.now() - 1000 * DAY_S).toISOString(), limit: 1000 }, signal);
  poll(ask, {
    everyMs: 5000,
    signal,
    show: (found) => {
      node.hidden = !found.runs.length;
      refill(runs, found, () => runsTable(found.runs, { most: MAX_RUNS, isWhole: found.runs.length < 1000 }));
    },
    refused: (why) => {
      node.hidden = false;
      refill(runs, why.message, () => problem(why));
    },
  });
  return node;
}
