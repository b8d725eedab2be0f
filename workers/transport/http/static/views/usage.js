// Tokens and cost over any days, by model and by session. Days are UTC, as they are for budgets.

import { addressOf } from "../lib/address.js";
import { getOnce, poll } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { cost, count, dollars, plural, tokens } from "../lib/format.js";
import { page, problem, section, sessionLink, table } from "../lib/widgets.js";
import { chart } from "./chart.js";

const REFRESH_MS = 60_000; // it reads every log of the period
const PAGE_SESSIONS = 50;
const MARKS = "~ marks an estimate, for requests that were cut off, and + a sum with a part that is unknown.";

/** @param {number} back */
const daysAgo = (back) => new Date(Date.now() - back * 86_400_000).toISOString().slice(0, 10);

/** @param {Visit} visit */
export function usageView({ query, signal }) {
  const days = Math.min(Math.max(Number(query.get("days")) || 30, 1), 366);
  const period = { since: query.get("since") ?? daysAgo(days - 1), until: query.get("until") ?? daysAgo(0) };
  const offset = Number(query.get("offset")) || 0;
  const body = h(".stack", h("p.empty", "Adding up the logs…"));
  poll(() => getOnce("/usage", { ...period, offset, limit: PAGE_SESSIONS }, signal), {
    everyMs: REFRESH_MS,
    signal,
    show: (report) => refill(body, report, () => draw(report, period, offset)),
    refused: (why) => refill(body, why.message, () => problem(why)),
  });
  return page("Usage", [shortcuts(period), dateFields(period)], body);
}

/** @typedef {{since: string, until: string}} Period */

/** @param {Period} period */
function shortcuts(period) {
  const spans = { Today: [0, 0], Yesterday: [1, 1], "7 days": [6, 0], "30 days": [29, 0], "90 days": [89, 0] };
  const links = Object.entries(spans).map(([label, backs]) => {
    const [since, until] = backs.map(daysAgo);
    const isCurrent = since === period.since && until === period.until;
    return h("a", { href: addressOf("usage", { since, until }), "aria-current": isCurrent && "true" }, label);
  });
  return h("nav.segments", { "aria-label": "Period" }, links);
}

/** @param {Period} period */
function dateFields(period) {
  const since = h("input", { type: "date", "aria-label": "First day", value: period.since, required: true });
  const until = h("input", { type: "date", "aria-label": "Last day", value: period.until, required: true });
  const form = h("form.tools", since, until, h("small", "UTC"), h("button", "Show"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = addressOf("usage", { since: since.value, until: until.value });
  });
  return form;
}

/** @param {api.UsageReport} report @param {Period} period @param {number} offset */
function draw({ total, days, models, sessions, session_count, unreadable }, period, offset) {
  /** @param {Child} name @param {api.Used} used */
  const row = (name, { requests, usage }) => [name, requests.toLocaleString("en"), tokens(usage), cost(usage)];
  const columns = [">Requests", ">Tokens", ">Cost"];
  const byModel = models.map((used) => row(used.name || "unknown", used));
  const bySession = sessions.map((used) => row(sessionLink(used.name, used.title || used.name), used));
  const isExact = total.usage.cost_usd !== null && !total.usage.unreported_rounds;
  return [
    unreadable.length > 0 &&
      problem(`${plural(unreadable.length, "session")} could not be read. Run \`perdure sessions verify\`.`),
    tiles(total),
    !isExact && h("small", MARKS),
    days.length > 1 && charts(days),
    models.length > 0 && section("By model, the dearest first", table(["Model", ...columns], byModel)),
    session_count > 0 &&
      section(
        "By session, the dearest first",
        table(["Session", ...columns], bySession),
        pager(period, offset, session_count),
      ),
  ];
}

/** The same figures as a row has. @param {api.Used} total */
function tiles({ requests, usage }) {
  /** @param {string} name @param {string} value @param {string} note */
  const tile = (name, value, note) => h(".card.tile", h("small", name), h("b", value), h("small", note));
  const { input_tokens: input, output_tokens: output, cached_tokens: cached, unreported_rounds: unreported } = usage;
  const reported = `${count(input)} in (${count(cached)} cached) and ${count(output)} out`;
  return h(
    ".tiles",
    tile(
      "Requests",
      requests.toLocaleString("en"),
      unreported ? `${unreported} with no report of their usage` : "all reported",
    ),
    tile("Tokens", tokens(usage), input + output > 0 ? reported : "none reported"),
    tile("Cost", cost(usage), usage.cost_usd === null ? "a model has no known price" : "at known prices"),
  );
}

/** @param {api.Used[]} days */
function charts(days) {
  return h(
    ".grid",
    chart("Tokens a day", days, { height: (usage) => usage.budget_tokens, scale: count, words: tokens }),
    chart("Cost a day", days, {
      height: (usage) => Math.max(usage.budget_usd, usage.cost_usd ?? 0),
      scale: dollars,
      words: cost,
    }),
  );
}

/** @param {Period} period @param {number} offset @param {number} total */
function pager(period, offset, total) {
  /** @param {string} label @param {number} to */
  const link = (label, to) => h("a.button", { href: addressOf("usage", { ...period, offset: to }) }, label);
  return h(
    ".tools",
    h("small", `${Math.min(offset + 1, total)} to ${Math.min(offset + PAGE_SESSIONS, total)} of ${total}`),
    offset > 0 && link("Previous", Math.max(0, offset - PAGE_SESSIONS)),
    offset + PAGE_SESSIONS < total && link("Next", offset + PAGE_SESSIONS),
  );
}
