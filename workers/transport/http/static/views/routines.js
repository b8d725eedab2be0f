// The list of routines.

import { addressOf } from "../lib/address.js";
import { getOnce, poll, post } from "../lib/api.js";
import { fill, h, relist } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { stateOf } from "../lib/states.js";
import { page, problem, Trouble } from "../lib/widgets.js";
import { listRow } from "./rows.js";

/** @param {Visit} visit */
export function routinesView({ signal }) {
  const trouble = new Trouble();
  const list = h(".card.list");
  const note = h("p.empty", "Looking…");
  const refresh = poll(() => getOnce("/routines", {}, signal), {
    everyMs: 3000,
    signal,
    show: ({ routines }) => {
      const rows = routines.map((one) => ({ row: summary(one), name: one.name, state: one.state }));
      relist(list, rows, ({ row, name, state }) => listRow(row, routineButtons(name, state, trouble, refresh)));
      fill(note, !rows.length && "No routines yet. A routine runs a prompt on a schedule, or for a webhook.");
    },
    refused: (why) => fill(note, problem(why)),
  });
  const add = h("a.button", { href: addressOf("routines", { add: 1 }) }, icon("plus"), "Add a routine");
  return page("Routines", add, trouble.node, list, note);
}

/** @param {api.RoutineInfo} routine @returns {import("./rows.js").Row} */
function summary({ name, state, reason, when, due, running, queued, last_run: last }) {
  const doing = [running && `${running} running`, queued && `${queued} queued`, last && `last run ${last.outcome}`];
  return {
    href: addressOf(`routines/${name}`),
    title: name,
    note:
      state !== "paused" && reason
        ? reason
        : [when, due && `next ${moment(due)}`, ...doing].filter(Boolean).join(" · "),
    state: state === "active" && last?.outcome === "failed" ? ["warn", "failing"] : stateOf(state),
    when: "",
  };
}

/** @param {string} name @param {api.Health["state"]} state @param {Trouble} trouble @param {() => void} done */
export function routineButtons(name, state, trouble, done) {
  if (state === "broken" || state === "removed") return [];
  /** @param {string} label @param {"/routines/{name}/run" | "/routines/{name}/pause" | "/routines/{name}/resume"} route */
  const button = (label, route) =>
    trouble.button(label, () => post(route, { name }, {}).then(done), { "aria-label": `${label}: ${name}` });
  return [
    button("Run now", "/routines/{name}/run"),
    state === "paused" ? button("Resume", "/routines/{name}/resume") : button("Pause", "/routines/{name}/pause"),
  ];
}
