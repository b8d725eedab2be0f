// One routine: what it is, when it runs next, and what its runs came to.

import { addressOf } from "../lib/address.js";
import { get, getOnce, poll, remove } from "../lib/api.js";
import { fill, h, refill } from "../lib/dom.js";
import { count, dateAndTime, dollars, dotted, plural, secondsOf, spent } from "../lib/format.js";
import { stateOf } from "../lib/states.js";
import { badge, confirmation, facts, page, problem, section, sessionLink, Trouble, withCode } from "../lib/widgets.js";
import { routineButtons } from "./routines.js";
import { runsTable } from "./runs.js";

const RUNS = 100;
const SLOTS = 5;

/** @param {Visit} visit */
export function routineView({ id: name, signal }) {
  const trouble = new Trouble();
  const [buttons, asking, about, slots, runs] = [h(".buttons"), h(""), h(""), h(""), h("")];
  const askToRemove = () => {
    const words = "Its file is deleted. Open runs go on, and the sessions of its runs stay.";
    const act = async () => {
      await remove("/routines/{name}", { name });
      location.hash = addressOf("routines");
    };
    confirmation(asking, { title: `Remove ${name}?`, words, verb: "Remove", otherwise: "Keep it" }, trouble, act);
  };
  const ask = async () => {
    const [info, found] = await Promise.all([
      getOnce("/routines/{name}", { name }, signal),
      getOnce("/routines/{name}/runs", { name, limit: RUNS }, signal),
    ]);
    const coming = info.routine && (await getOnce("/routines/{name}/next", { name, count: SLOTS }, signal));
    return { info, found: found.runs, coming: coming?.slots ?? [] };
  };
  const refresh = poll(ask, {
    everyMs: 2000,
    signal,
    isSettled: ({ info }) =>
      !info.running && !info.queued && !info.routine?.webhook && (info.due ?? Infinity) > Date.now() / 1000 + 20,
    show: ({ info, found, coming }) => {
      refill(buttons, info.state, () => [
        routineButtons(name, info.state, trouble, refresh),
        info.state !== "removed" && h("button", { onclick: askToRemove }, "Remove…"),
      ]);
      const { open_runs, last_run, due, next, ...shown } = info;
      refill(about, shown, () => describe(info, trouble));
      refill(slots, [coming, info.state], () => coming.length > 0 && drawSlots(coming, info));
      const how = { most: RUNS, isWhole: found.length < RUNS, ofOne: true };
      refill(runs, found, () => section("Runs", found.length ? runsTable(found, how) : h("p.empty.card", "None yet.")));
    },
    refused: (why) => refill(about, why.message, () => problem(why)),
  });
  const logs = h("a.button", { href: addressOf("logs", { routine: name }) }, "Logs");
  return page(name, [buttons, logs], trouble.node, asking, about, slots, runs);
}

/** @param {api.RoutineInfo} info @param {Trouble} trouble */
function describe({ name, state, reason, when, file, routine, limits, today }, trouble) {
  return h(
    "section.card.report",
    h("p", badge(...stateOf(state)), " ", withCode(reason)),
    routine && h("p.prompt", routine.prompt),
    facts([
      ["When", when],
      [
        "Address",
        routine?.webhook && [h("code", `${location.origin}/hooks/${name}`), " ", secretButton(name, trouble)],
      ],
      ["Workspace", routine?.workspace && h("code", routine.workspace)],
      ["Session", routine?.session && sessionLink(routine.session, routine.session)],
      ["Model", routine?.model],
      ["Done when", routine?.until && [h("code", routine.until), " succeeds"]],
      ["Reports to", routine?.notify.join(", ")],
      ["Calls", routine?.allow_all && "allowed in advance"],
      ["A run may use", limits && allowance(limits.run)],
      ["A day may use", limits && allowance(limits.day, limits.day_runs)],
      ["Today (UTC)", today && dotted([plural(today.runs, "run"), ...spent(today.usage)])],
      ["File", h("code", file)],
    ]),
  );
}

/** @param {api.Allowance} limit @param {number | null} [runs] */
function allowance({ tokens, usd }, runs) {
  const parts = [tokens && `${count(tokens)} tokens`, usd && dollars(usd), runs && plural(runs, "run")];
  return parts.filter(Boolean).join(", ") || "any amount";
}

/** @param {string} name @param {Trouble} trouble */
function secretButton(name, trouble) {
  const place = h("span");
  const show = async () => fill(place, "secret ", h("code", (await get("/routines/{name}/secret", { name })).secret));
  fill(place, trouble.button("Show its secret", show, { class: "quiet" }));
  return place;
}

/** @param {string[]} slots @param {api.RoutineInfo} info */
function drawSlots(slots, { state }) {
  const zone = new Intl.DateTimeFormat().resolvedOptions().timeZone;
  const items = slots.map((slot) => h("li", dateAndTime(secondsOf(slot))));
  const note = state === "paused" ? "Skipped while it is paused" : `In ${zone}`;
  return section("Next slots", h("ol.card.slots", items), h("small", note));
}
