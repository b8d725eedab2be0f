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
const LONG_OUTAGE_S = 300;
const STALE_MS = 30_000; // longer than a slow poll waits
const MAX_RUNS = 20;
const LISTED = 50; // in each of the server's lists
const DAY_S = 86_400;

/** @param {Visit} visit */
export function overviewView(visit) {
  return withStarter(visit, new Overview(visit).node);
}

class Overview {
  #stack;
  #outbox;
  #heard = 0;
  #refresh;
  /** @type {api.Attention | null} */
  #attention = null;
  #verdict = h("p.verdict", { role: "status" });
  #trouble = h("");
  #lists = { questions: h(".stack"), wrong: h(".card.list"), open: h(".card.list") };
  #more = h("small");
  #dismiss = h("button.quiet", { onclick: () => this.#dismissFailures() }, "Dismiss the failures");
  #sections = [
    section("Questions", this.#lists.questions),
    section("Failed or stuck", this.#lists.wrong, this.#dismiss),
    section("Running and waiting", this.#lists.open, this.#more),
  ];

  /** @param {Visit} visit */
  constructor({ stack, outbox, signal }) {
    this.#outbox = outbox;
    this.#stack = stack;
    this.node = page("Overview", notifyButton(), this.#verdict, this.#trouble, this.#sections, lastRuns(signal));
    this.#refresh = poll(() => getOnce("/attention", {}, signal), {
      everyMs: 2000,
      signal,
      show: (attention) => {
        this.#attention = attention;
        this.#heard = Date.now();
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
    const stack = this.#stack;
    const { open = [], failed = [], routines, channels = [] } = this.#attention ?? {};
    const asking = open.filter(({ waiting }) => waiting?.awaits === "permission");
    const stuck = open.filter(isStuck);
    const failures = failed.filter(({ updated }) => updated > load(localStorage, "dismissed", 0));
    const others = open.filter((one) => !asking.includes(one) && !stuck.includes(one));
    /** @param {api.Listed[]} sessions */
    const rows = (sessions) => sessions.map((one) => sessionSummary(one, stack));

    const questions = asking.map(({ id, title, waiting }, n) => ({ id, title, wait: waiting, isCard: n < MAX_CARDS }));
    relist(this.#lists.questions, questions, (one) => this.#question(one));
    const wrong = [
      ...rows(stuck),
      ...(routines ?? []).map((one) => stoppedRow(`Routine ${one.name}`, `routines/${one.name}`, one)),
      ...channels.map((one) => stoppedRow(`Channel ${one.name}`, "workers", one)),
      ...rows(failures),
    ];
    relist(this.#lists.wrong, wrong, (row) => listRow(row));
    relist(this.#lists.open, rows(others), (row) => listRow(row));
    this.#dismiss.hidden = !failures.length;
    const total = stack.status?.open_turns ?? 0;
    const href = addressOf("sessions", { state: "running,waiting" });
    refill(this.#more, total, () => total > LISTED && h("a", { href }, `All ${plural(total, "open turn")}`));
    for (const one of this.#sections) one.hidden = !one.lastElementChild?.hasChildNodes();

    const unsent = this.#outbox.messages.filter(({ trouble }) => trouble);
    const isCut = [asking.length + stuck.length, failures.length, routines?.length].includes(LISTED);
    const [tone, words] = this.#verdictOn(asking.length + wrong.length + unsent.length, isCut);
    refill(this.#verdict, words, () => [h(`i.dot.${tone}`), words]);
  }

  /** @param {number} count of what needs the reader @param {boolean} mayBeMore @returns {State} */
  #verdictOn(count, mayBeMore) {
    if (count)
      return ["warn", `${mayBeMore ? "At least " : ""}${plural(count, "thing")} need${count > 1 ? "" : "s"} you.`];
    if (!this.#heard && !this.#stack.silence) return ["idle", "Looking…"];
    const isKnown = this.#attention?.routines && !this.#stack.health.advice && Date.now() < this.#heard + STALE_MS;
    return isKnown ? ["good", "Nothing needs you."] : ["idle", "It is not known whether anything needs you."];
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

  /** All up to the newest, in this browser only. The list of sessions still has them. */
  #dismissFailures() {
    save(localStorage, "dismissed", this.#attention?.failed[0]?.updated ?? 0);
    this.#draw();
  }
}

/** Whether its turn lacks a key or a login, or is without its model for long. @param {api.Listed} session */
function isStuck({ waiting }) {
  if (waiting?.awaits !== "model") return waiting?.awaits === "key" || Boolean(waiting?.login);
  return Math.max(waiting.until ?? 0, Date.now() / 1000) - waiting.since > LONG_OUTAGE_S;
}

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
