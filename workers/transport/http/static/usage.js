// Tokens and cost over time.

import { poll } from "./api.js";
import { fill, h, page, problem, refill, sessionLink, table } from "./dom.js";
import { cost, count, dollars, plural, tokens } from "./format.js";

const PERIODS = [7, 30, 90];
const REFRESH_MS = 60_000; // it reads every log

const dayName = (day) => new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });
const spent = (usage) => usage.cost_usd ?? usage.budget_usd;

export function usageView({ query, signal, stack }) {
  const days = PERIODS.find((period) => period === Number(query.get("days"))) ?? 30;
  const choice = (period) =>
    h("a", { href: `#/usage?days=${period}`, "aria-current": period === days && "true" }, `${period} days`);
  const body = h(".stack", h("p.empty", "Adding up the logs…"));
  const show = (report) => refill(body, report, () => draw(report, stack));
  poll(`/usage?days=${days}`, REFRESH_MS, signal, show, (error) =>
    refill(body, error.message, () => problem(error.message)),
  );
  return page("Usage", h("nav.segments", { "aria-label": "Period" }, PERIODS.map(choice)), body);
}

function draw({ total, days, models, sessions, unreadable }, stack) {
  const { usage } = total;
  const tile = (name, value, note) => h(".card.tile", h("small", name), h("b", value), h("small", note));
  const cached = usage.input_tokens ? Math.round((100 * usage.cached_tokens) / usage.input_tokens) : 0;
  const figures = (used) => [used.requests, count(tokens(used.usage)), cost(used.usage)];
  const columns = [">Requests", ">Tokens", ">Cost"];
  return [
    unreadable.length > 0 &&
      problem(`${plural(unreadable.length, "session")} could not be read. Run \`perdure sessions verify\`.`),
    h(
      ".tiles",
      tile("Cost", cost(usage), usage.cost_usd === null ? "a model has no known price" : "at known prices"),
      tile("Input tokens", count(usage.input_tokens), `${cached}% from the cache`),
      tile("Output tokens", count(usage.output_tokens), "thinking included"),
      tile("Requests", count(total.requests), `${usage.unreported_rounds} without a report`),
    ),
    h(
      ".grid",
      chart("Tokens a day", days, count, { input: (of) => of.input_tokens, output: (of) => of.output_tokens }),
      chart("Cost a day", days, dollars, { cost: spent }),
    ),
    models.length > 0 &&
      table(
        ["Model", ...columns],
        models.map((used) => [used.name || "unknown", ...figures(used)]),
      ),
    sessions.length > 0 &&
      table(
        ["Session", ...columns],
        sessions.map((used) => [sessionLink(used.name, stack.titleOf(used.name)), ...figures(used)]),
      ),
  ];
}

/** The next of 1, 2, 4, 6, 8 or 10 times a power of ten: each has a round half. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/** Stacked bars. The pointer or the arrow keys choose the day whose figures are written out. */
function chart(title, days, format, series) {
  const names = Object.keys(series);
  const values = days.map(({ usage }) => names.map((name) => series[name](usage)));
  const most = Math.max(...values.map((parts) => parts.reduce((sum, part) => sum + part)));
  const top = most > 0 ? ceiling(most) : 2;
  const readout = h("small.readout", { "aria-live": "polite" });
  let chosen = 0;
  const choose = (index) => {
    bars[chosen].classList.remove("chosen");
    chosen = Math.max(0, Math.min(days.length - 1, index));
    bars[chosen].classList.add("chosen");
    const parts = names.map((name, n) =>
      h(`span.key.${name}`, `${format(values[chosen][n])} ${names.length > 1 ? name : ""}`),
    );
    fill(readout, h("b", dayName(days[chosen].name)), parts);
  };
  const segment = (value, n) => {
    const part = h(`span.${names[n]}`);
    part.style.height = `${(100 * value) / top}%`;
    return part;
  };
  const bars = values.map((parts, index) => h(".bar", { onpointerenter: () => choose(index) }, parts.map(segment)));
  const onkeydown = ({ key }) => choose(chosen + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0));
  choose(days.length - 1);
  return h(
    "figure.card.chart",
    h("figcaption", h("h2", title), readout),
    h(
      ".scale",
      [top, top / 2, 0].map((value) => h("small", format(value))),
    ),
    h(".bars", { tabindex: 0, role: "group", "aria-label": `${title}; the arrow keys choose a day`, onkeydown }, bars),
    h(
      ".days",
      [0, days.length >> 1, days.length - 1].map((index) => h("small", dayName(days[index].name))),
    ),
  );
}
