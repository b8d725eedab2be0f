// Numbers and times, for people. Times are in the browser's zone.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dated = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
const timed = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const sortable = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });
const ROUNDING_USD = 1e-9;

/** @param {number} number */
export const count = (number) => compact.format(number);

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {Child[]} parts */
export const dotted = (parts) => parts.filter(Boolean).flatMap((part, n) => (n ? [" · ", part] : [part]));

/** @param {number} usd */
export function dollars(usd) {
  if (usd > 0 && usd < 0.00005) return "<$0.0001";
  return `$${usd.toFixed(usd && usd < 0.1 ? 4 : 2)}`;
}

/** As on the command line: "~" marks an estimate and "+" a lower bound, and what is unknown is never zero.
 * @param {api.Totals} usage */
export function cost({ cost_usd: known, budget_usd: counted, unreported_rounds: unreported }) {
  if (known !== null && !unreported) return dollars(known);
  const usd = Math.max(counted, known ?? 0);
  if (usd < ROUNDING_USD) return "unknown";
  if (known === null) return `${unreported ? "~" : ""}${dollars(usd)}+`;
  return usd - known >= ROUNDING_USD ? `~${dollars(usd)}` : `${dollars(usd)}+`;
}

/** Likewise, for input and output together. @param {api.Totals} usage */
export function tokens(usage) {
  const reported = usage.input_tokens + usage.output_tokens;
  if (!usage.unreported_rounds) return count(reported);
  if (usage.budget_tokens > reported) return `~${count(usage.budget_tokens)}`;
  return reported ? `${count(reported)}+` : "unknown";
}

/** Whether any model was asked. @param {api.Totals} usage */
export const isUsed = (usage) => usage.budget_tokens > 0 || usage.unreported_rounds > 0;

/** @param {api.Totals} usage */
export function spent(usage) {
  if (!isUsed(usage)) return [];
  return [
    tokens(usage) === "unknown" ? "tokens unknown" : `${tokens(usage)} tokens`,
    cost(usage) === "unknown" ? "cost unknown" : cost(usage),
  ];
}

/** @param {Intl.DateTimeFormat} format @param {number} time a log may hold one that no calendar has */
const written = (format, time) => (Math.abs(time) < 1e12 ? format.format(time * 1000) : "an impossible time");

/** @param {number} time */
export const dateAndTime = (time) => written(dated, time);

/** As in `perdure logs`. @param {number} time */
export const timestamp = (time) => written(sortable, time);

/** The time, with its date unless that is today. @param {number} time */
export function moment(time) {
  return written(new Date(time * 1000).toDateString() === new Date().toDateString() ? timed : dated, time);
}

/** @param {string} rfc3339 */
export const secondsOf = (rfc3339) => Date.parse(rfc3339) / 1000;

/** @param {{since: number, until?: number}} wait */
export const period = ({ since, until }) => `since ${moment(since)}${until ? ` until ${moment(until)}` : ""}`;

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** @param {number} time */
export function ago(time) {
  const seconds = Date.now() / 1000 - time;
  return seconds < 60 ? "just now" : `${duration(seconds)} ago`;
}
