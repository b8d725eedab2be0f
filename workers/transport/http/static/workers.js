// The workers, their restarts, and what the open turns are doing.

import { badge, h, page, problem, refill, sessionLink, table } from "./dom.js";
import { duration, plural } from "./format.js";

const JOBS = {
  loop: "Drives turns and writes the logs",
  memory: "Keeps facts and the search index",
  vm: "Runs tools in their machines",
  transport: "Speaks ACP and HTTP",
};
const TONES = { running: "good", starting: "warn", stopping: "warn", failing: "bad" };

export function workersView({ signal, stack }) {
  const [summary, cards, turns] = [h("small"), h(".grid"), h("")];
  stack.watch(signal, ({ status }) => {
    if (!status) return;
    const age = (since) =>
      status.time - since < 60 ? `${Math.floor(status.time - since)} s` : duration(status.time - since);
    const restarts = status.workers.reduce((sum, worker) => sum + worker.restarts, 0);
    summary.textContent = `Up for ${age(status.since)} · ${plural(restarts, "restart")}`;
    refill(cards, status, () => status.workers.map((worker) => card(worker, age)));
    refill(turns, status, () => openTurns(status.turns, stack, age));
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

function openTurns(turns, stack, age) {
  if (!turns) return problem("The loop does not answer. Open turns are kept, and go on when it is back.");
  if (!turns.length) return h(".card", h("p.empty", "No turn is running."));
  const rows = turns.map(({ session, turn, doing, since }) => [
    sessionLink(session, stack.titleOf(session)),
    badge(doing === "permission" ? "warn" : "live", doing),
    turn,
    age(since),
  ]);
  return table(["Session", "Doing", ">Turn", ">For"], rows);
}
