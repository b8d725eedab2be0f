// A bar for each day. The pointer or the arrow keys choose the day whose figure is written out, and a click opens it.

import { addressOf } from "../lib/address.js";
import { fill, h } from "../lib/dom.js";

/** @param {string} day */
const dayName = (day) => new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

/** The next of 1, 2, 4, 6, 8 or 10 times a power of ten: each has a round half. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * A day whose figure is not exact is hatched, and one whose figure is unknown has a question mark and no bar.
 * @param {string} title @param {api.Used[]} days
 * @param {{height: (usage: api.Totals) => number, scale: (value: number) => string, words: (usage: api.Totals) => string}} measure
 */
export function chart(title, days, { height, scale, words }) {
  const most = Math.max(...days.map(({ usage }) => height(usage)));
  const top = most > 0 ? ceiling(most) : 0;
  const readout = h("small.readout", { "aria-live": "polite" });
  let chosen = 0;
  /** @param {number} index */
  const choose = (index) => {
    bars[chosen].classList.remove("chosen");
    chosen = Math.max(0, Math.min(days.length - 1, index));
    bars[chosen].classList.add("chosen");
    fill(readout, h("b", dayName(days[chosen].name)), words(days[chosen].usage));
  };
  const bars = days.map(({ name, usage }, index) => {
    const figure = words(usage);
    const filled = figure === "unknown" ? h("b", "?") : h(/[~+]/.test(figure) ? "span.rough" : "span");
    if (figure !== "unknown") filled.style.height = `${top && (100 * height(usage)) / top}%`;
    const href = addressOf("usage", { since: name, until: name });
    return h(
      "a.bar",
      { href, tabindex: -1, "aria-label": `${name}: ${figure}`, onpointerenter: () => choose(index) },
      filled,
    );
  });
  const label = `${title}; the arrow keys choose a day, and Enter opens it`;
  const group = h(".bars", { tabindex: 0, role: "group", "aria-label": label }, bars);
  group.addEventListener("keydown", ({ key }) => {
    if (key === "Enter") bars[chosen].click();
    else choose(chosen + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0));
  });
  choose(days.length - 1);
  const marks = (top ? [top, top / 2, 0] : []).map((value) => h("small", scale(value)));
  const dates = [0, days.length >> 1, days.length - 1].map((index) => h("small", dayName(days[index].name)));
  return h("figure.card.chart", h("figcaption", h("h2", title), readout), h(".scale", marks), group, h(".days", dates));
}
