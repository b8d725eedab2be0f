// Numbers and times, for people.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dated = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

export const count = (number) => compact.format(number);
export const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const dollars = (usd) => `$${usd.toFixed(usd && usd < 0.1 ? 4 : 2)}`;
export const tokens = (usage) => usage.input_tokens + usage.output_tokens;
export const clock = (time) => new Date(time * 1000).toLocaleTimeString([], { hour12: false });

/** The time, with its date unless that is today. */
export function moment(time) {
  const date = new Date(time * 1000);
  if (date.toDateString() === new Date().toDateString()) return clock(time);
  return dated.format(date);
}

export const period = ({ since, until }) => `since ${moment(since)}${until ? ` until ${moment(until)}` : ""}`;

/** Where some model has no known price, the rest can only be said roughly. */
export function cost(usage) {
  if (usage.cost_usd !== null) return dollars(usage.cost_usd);
  return usage.budget_usd ? `≈ ${dollars(usage.budget_usd)}` : "no price";
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

export function ago(time) {
  const seconds = Date.now() / 1000 - time;
  return seconds < 60 ? "just now" : `${duration(seconds)} ago`;
}
