// The workers and their restarts, what the open turns are doing, and the channels.

import { addressOf } from "../lib/address.js";
import { h, refill, relist } from "../lib/dom.js";
import { duration, moment, period, plural } from "../lib/format.js";
import { stateOf } from "../lib/states.js";
import { badge, page, problem, section, sessionLink, table } from "../lib/widgets.js";
import { channelsSection } from "./channels.js";

/** @type {Record<string, string>} */
const JOBS = {
  loop: "Drives turns and writes the logs",
  memory: "Keeps facts and the search index",
  vm: "Runs tools in their machines",
  transport: "Speaks ACP, HTTP and chats",
};

/** @param {Visit} visit */
export function workersView(visit) {
  const { signal, stack } = visit;
  const [summary, cards, turns] = [h("small"), h(".grid"), h(".open-turns")];
  stack.watch(signal, () => {
    const { status } = stack;
    if (!status) return;
    const restarts = status.workers.reduce((sum, worker) => sum + worker.restarts, 0);
    summary.textContent = `Started ${moment(status.since)} · ${plural(restarts, "restart")}`;
    const workers = status.workers.map((one) => ({
      ...one,
      since: Math.round(one.since ?? 0),
      shown: stack.workerState(one),
    }));
    relist(cards, workers, (worker) => card(worker, worker.shown));
    refill(turns, [status.turns, status.waits, status.running, stack.silence], () => openTurns(status, stack));
  });
  return page("Workers", summary, cards, channelsSection(visit), section("Open turns", turns));
}

/** @param {api.WorkerStatus} worker @param {State} state */
function card({ name, pid, since, restarts, last_cause, last_reason, recovery_s }, state) {
  /** @param {string} term @param {Child} value */
  const fact = (term, value) => h("", h("dt", term), h("dd", value || "–"));
  return h(
    "section.card.worker",
    { "aria-label": name },
    h("header", h("h2", name), badge(...state), h("a", { href: addressOf("logs", { worker: name }) }, "Logs")),
    h("small", JOBS[name] ?? "Serves the local model", pid && ` · pid ${pid}`),
    h(
      "dl",
      fact("Since", since && moment(since)),
      fact("Restarts", `${restarts}`),
      fact("Back in", recovery_s && duration(recovery_s)),
    ),
    last_cause && h("p.ending", `It last ${last_cause === "stopped" ? "stopped" : "died:"} ${last_reason}.`),
  );
}

/** @param {api.Overview} status @param {import("../lib/stack.js").Stack} stack */
function openTurns({ turns, open_turns: open, waits, running }, stack) {
  if (stack.silence) return h("p.empty.card", "It is not known what they are doing. Open turns are kept.");
  if (!turns) return problem("The loop does not answer. Open turns are kept, and go on when it is back.");
  if (!turns.length) return h("p.empty.card", "No turn is open.");
  const awaited = new Map(waits.map(({ awaits, words }) => [awaits, `waiting for ${words}`]));
  const rows = turns.map(({ session, turn, doing, since, waiting, queued }) => [
    sessionLink(session, stack.titleOf(session)),
    [
      badge(stateOf("running", waiting)[0], (waiting && awaited.get(waiting.awaits)) || doing),
      waiting && h("small", period(waiting)),
      waiting?.about && h("small", waiting.about),
    ],
    queued || "–",
    turn,
    moment(since),
  ]);
  const counts = waits.map((wait) => badge(stateOf("running", wait)[0], `${wait.turns} ${awaited.get(wait.awaits)}`));
  return [
    h(".counts", running > 0 && badge("live", `${running} running`), counts),
    table(["Session", "Doing", ">Queued", ">Turn", ">Began"], rows),
    open > turns.length && h("p.empty", `And ${open - turns.length} more, which \`perdure status --json\` lists.`),
  ];
}
