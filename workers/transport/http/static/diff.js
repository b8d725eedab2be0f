// A change to a file, line by line.

import { h } from "./dom.js";

const CONTEXT_LINES = 3;
const MAX_CELLS = 2_000_000; // of the table that aligns the two; past it, the changed part is shown as replaced whole
const MAX_ROWS = 2000;

const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);

export function diff(before, after) {
  const rows = align(linesOf(before), linesOf(after));
  const near = (at) =>
    rows.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).some(([sign]) => sign !== " ");
  const shown = [];
  for (let at = 0; at < rows.length && shown.length < MAX_ROWS; at++) {
    const [sign, text] = rows[at];
    if (near(at)) shown.push(h({ "+": "ins", "-": "del", " ": "span" }[sign], `${sign} ${text}`));
    else if (at === 0 || near(at - 1)) shown.push(h("span.gap", "⋯"));
  }
  if (shown.length === MAX_ROWS) shown.push(h("span.gap", `Only the first ${MAX_ROWS} lines are shown.`));
  const total = (wanted) => rows.filter(([sign]) => sign === wanted).length;
  return { node: h("pre.diff", { tabindex: 0 }, shown), added: total("+"), removed: total("-") };
}

function align(a, b) {
  let [head, tail] = [0, 0];
  const shorter = Math.min(a.length, b.length);
  while (head < shorter && a[head] === b[head]) head++;
  while (tail < shorter - head && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const [x, y] = [a, b].map((lines) => lines.slice(head, lines.length - tail));
  const marked = (sign, lines) => lines.map((line) => [sign, line]);
  const middle = x.length * y.length > MAX_CELLS ? marked("-", x).concat(marked("+", y)) : longestCommon(x, y);
  return marked(" ", a.slice(0, head)).concat(middle, marked(" ", a.slice(a.length - tail)));
}

function longestCommon(a, b) {
  const width = b.length + 1;
  const common = new Uint16Array((a.length + 1) * width);
  const at = (i, j) => common[i * width + j];
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i * width + j] = a[i] === b[j] ? at(i + 1, j + 1) + 1 : Math.max(at(i + 1, j), at(i, j + 1));
    }
  }
  const rows = [];
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    if (a[i] === b[j]) rows.push([" ", a[i++], j++]);
    else if (j === b.length || (i < a.length && at(i + 1, j) >= at(i, j + 1))) rows.push(["-", a[i++]]);
    else rows.push(["+", b[j++]]);
  }
  return rows;
}
