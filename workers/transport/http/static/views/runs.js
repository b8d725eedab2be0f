// The runs of routines, as a table.

import { h } from "../lib/dom.js";
import { cost, dateAndTime, dotted, isUsed, plural, secondsOf } from "../lib/format.js";
import { stateOf } from "../lib/states.js";
import { badge, routineLink, sessionLink, table } from "../lib/widgets.js";

const SHOWN_CHARACTERS = 240;

/**
 * The newest first, under a count of each outcome.
 * @param {api.Run[]} runs oldest first
 * @param {{most: number, isWhole: boolean, ofOne?: boolean}} how `isWhole` unless the server's limit left some out
 */
export function runsTable(runs, { most, isWhole, ofOne }) {
  /** @type {Map<string, {state: State, count: number}>} */
  const outcomes = new Map();
  for (const { outcome, waiting } of runs) {
    const state = stateOf(waiting ? "waiting" : outcome);
    outcomes.set(state[1], { state, count: 1 + (outcomes.get(state[1])?.count ?? 0) });
  }
  const counts = [...outcomes.values()].map(({ state: [tone, words], count }) => badge(tone, `${count} ${words}`));
  const rows = runs
    .slice(-most)
    .toReversed()
    .map((run) => [
      [!ofOne && h("b", routineLink(run.routine)), h("small", dateAndTime(secondsOf(run.slot)))],
      badge(...stateOf(run.outcome, run.waiting)),
      whatCameOf(run),
      isUsed(run.usage) ? cost(run.usage) : "–",
    ]);
  const cut = runs.length > most && `The newest ${most} are listed.`;
  return h(
    ".runs",
    h(".counts", counts, h("small", !isWhole && `Of the newest ${runs.length}. `, cut)),
    table([ofOne ? "Slot" : "Routine", "Outcome", "Report", ">Cost"], rows),
  );
}

/** @param {api.Run} run */
function whatCameOf({
  session,
  turn,
  reason,
  hint,
  report,
  quiet,
  woke,
  waiting,
  changed,
  more_changed,
  event,
  through,
}) {
  const words = waiting?.about || `${reason} ${hint}`.trim() || report || (quiet ? "Nothing to report." : "");
  const files = (changed?.length ?? 0) + more_changed;
  const notes = [
    session && sessionLink(session, "Open its session", turn),
    files > 0 && `${plural(files, "file")} changed`,
    event,
    woke && "It woke a turn that was waiting",
    through && `and each slot up to ${dateAndTime(secondsOf(through))}`,
  ];
  return [
    h("span", words.length > SHOWN_CHARACTERS ? `${words.slice(0, SHOWN_CHARACTERS)}…` : words),
    h("small", dotted(notes)),
  ];
}
