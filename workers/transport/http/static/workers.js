// The workers, their restarts, and what the open turns are doing.

import { badge, h, page, problem, refill, sessionLink, table } from "./dom.js";
import { duration, period, plural } from "./format.js";
import { turnState } from "./stack.js";

const JOBS = {
  loop: "Drives turns and writes the logs",
  memory: "Keeps facts and the search index",
  vm: "Runs tools in their machines",
  transport: "Speaks ACP and HTTP",
};
const TONES = { running: "good", starting: "warn", stopping: "warn", failing: "bad" };

export function workersView({ signal, stack }) {
  const [summary, cards, turns] = [h("small"), h(".grid"), h(".open-turns")];
  stack.watch(signal, ({ status }) => {
    if (!status) return;
    const age = (since) =>
      status.time - since < 60 ? `${Math.floor(status.time - since)} s` : duration(status.time - since);
    const restarts = status.workers.reduce((sum, worker) => sum + worker.restarts, 0);
    summary.textContent = `Up for ${age(status.since)} · ${plural(restarts, "restart")}`;
    refill(cards, status, () => status.workers.map((worker) => card(worker, age)));
    refill(turns, status, () => openTurns(status, stack, age));
  });
  return page("Workers", summary, cards, h(".section-head", h("h2", "Open turns")), turns);
}

function card({ name, state, pid, since, restarts, last_exit, recovery_s }, age) {
  const fact = (term, value) => h("", h("dt", term), h("dd", value ?? "–"));
  return h(
    "section.card.worker",
    h("header", h("h2", name), badge(TONES[state] ?? "idle", state), h("a", { href: `#/logs?worker=${name}` }, "Logs")),
    h("small", JOBS[name] ?? "Serves the local model", pid && ` · pid ${pid}`),
    h(
      "dl",
      fact("Up for", since && age(since)),
      fact("Restarts", String(restarts)),
      fact("Last exit", last_exit),
      fact("Back in", recovery_s && duration(recovery_s)),
    ),
  );
}

function openTurns({ turns, open_turns: open, waits }, stack, age) {
  if (!turns) return problem("The loop does not answer. Open turns are kept, and go on when it is back.");
  if (!turns.length) return h(".card", h("p.empty", "No turn is open."));
  const tone = (awaits) => turnState(awaits)[0];
  const awaited = new Map(waits.map(({ awaits, words }) => [awaits, `waiting for ${words}`]));
  const rows = turns.map(({ session, turn, doing, since, waiting, queued }) => [
    sessionLink(session, stack.titleOf(session)),
    [
      badge(tone(waiting?.awaits), waiting ? awaited.get(waiting.awaits) : doing),
      waiting && h("small", period(waiting)),
      waiting?.about && h("small", waiting.about),
    ],
    queued || "–",
    turn,
    age(since),
  ]);
  const running = waits.reduce((rest, wait) => rest - wait.turns, open);
  return [
    h(
      ".counts",
      running > 0 && badge("live", `${running} running`),
      waits.map(({ awaits, turns }) => badge(tone(awaits), `${turns} ${awaited.get(awaits)}`)),
    ),
    table(["Session", "Doing", ">Queued", ">Turn", ">Open for"], rows),
    open > turns.length && h("p.empty", `And ${open - turns.length} more, which \`perdure status --json\` lists.`),
  ];
}
