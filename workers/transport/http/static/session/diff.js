// A change to a file.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";

/** @type {Record<string, string>} */
const TAGS = { "+": "ins", "-": "del", " ": "span", "\\": "span.gap" };

/** @param {Pick<api.Comparison, "lines"> & Partial<api.Comparison>} change */
export function diffLines({ lines, left_out = 0, starts = [] }) {
  const [start, ...places] = starts;
  /** @param {number | undefined} line */
  const gap = (line) => h("span.gap", line ? `⋯ line ${line}` : "⋯");
  const rows = lines.map((line) =>
    line === "@" ? gap(places.shift()) : h(TAGS[line[0]], `${line[0]} ${line.slice(1)}`),
  );
  const rest = left_out > 0 && h("span.gap", `And ${plural(left_out, "more line")}.`);
  return h("pre.diff", { tabindex: 0 }, start > 1 && gap(start), rows, rest);
}

/** @param {number} added @param {number} removed */
export const diffCounts = (added, removed) => [h("ins", `+${added}`), h("del", `−${removed}`)];
