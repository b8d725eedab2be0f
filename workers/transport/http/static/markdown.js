// The Markdown that models write, as DOM nodes. There is no HTML, and an image is only a link: nothing is fetched.

import { h } from "./dom.js";

const MAX_DEPTH = 8;
const MAX_STYLED_CHARACTERS = 20_000; // in a paragraph; a longer one is plain, since styling it may take long

const FENCE = /^\s*(`{3,20}|~{3,20})[^`]*$/;
const HEADING = /^(#{1,6}) +(.*)/;
const RULE = /^ {0,3}(-{3,}|\*{3,}|_{3,}) *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;

const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>.*?[^`])\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]*\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<address>https?:\/\/[^\s<>()]*[^\s<>().,;:!?'"*])/,
    /\*\*(?<strong>\S.{0,1000}?)(?<=\S)\*\*(?!\*)/,
    /~~(?<del>\S.{0,1000}?)~~/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_].{0,1000}?)(?<=\S)\k<mark>(?![\w*])/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gs",
);

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [h("p", lines.join("\n"))];
  const nodes = [];
  for (let at = 0; at < lines.length;) {
    if (!lines[at].trim()) {
      at++;
      continue;
    }
    const [node, next] = block(lines, at, depth);
    nodes.push(node);
    at = next;
  }
  return nodes;
}

/** The block that starts at line `at`, and the line after it. */
function block(lines, at, depth) {
  const until = (ends, from = at + 1) => {
    while (from < lines.length && !ends(lines[from], from)) from++;
    return from;
  };
  const line = lines[at];
  let found;
  if ((found = FENCE.exec(line))) {
    const end = until((other) => other.trim().startsWith(found[1]) && /^[`~]+$/.test(other.trim()));
    return [h("pre", { tabindex: 0 }, h("code", lines.slice(at + 1, end).join("\n"))), end + 1];
  }
  if ((found = HEADING.exec(line))) return [h(`h${Math.min(found[1].length + 1, 6)}`, spans(found[2])), at + 1];
  if (RULE.test(line)) return [h("hr"), at + 1];
  if (QUOTE.test(line)) {
    const end = until((other) => !QUOTE.test(other));
    return [
      h(
        "blockquote",
        blocks(
          lines.slice(at, end).map((other) => other.replace(QUOTE, "")),
          depth + 1,
        ),
      ),
      end,
    ];
  }
  if (ITEM.test(line)) return list(lines, at, depth, until);
  if (startsTable(lines, at)) {
    const end = until((other) => !other.includes("|"));
    const row = (text, tag) =>
      h(
        "tr",
        cells(text).map((cell) => h(tag, spans(cell))),
      );
    return [
      h(
        ".scrolls",
        h(
          "table",
          row(line, "th"),
          lines.slice(at + 2, end).map((text) => row(text, "td")),
        ),
      ),
      end,
    ];
  }
  const starts = (other) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(other));
  const end = until((other, index) => !other.trim() || starts(other) || startsTable(lines, index));
  return [h("p", spans(lines.slice(at, end).join("\n"))), end];
}

const startsTable = (lines, at) => lines[at].includes("|") && TABLE_RULE.test(lines[at + 1]?.slice(0, 1000) ?? "");
const cells = (row) =>
  row
    .trim()
    .replace(/^\||\|$/g, "")
    .split(/(?<!\\)\|/)
    .map((cell) => cell.trim());

function list(lines, at, depth, until) {
  const [, { length: indent }, first] = ITEM.exec(lines[at]);
  const numbered = /\d/.test(first);
  const items = [];
  for (let found; (found = ITEM.exec(lines[at] ?? "")) && /\d/.test(found[2]) === numbered;) {
    const end = until((other) => other.trim() && other.search(/\S/) <= indent, at + 1);
    const width = found[0].length;
    const inner = lines
      .slice(at + 1, end)
      .map((other) => other.slice(Math.min(width, Math.max(other.search(/\S/), 0))));
    items.push(h("li", blocks([lines[at].slice(width), ...inner], depth + 1)));
    at = end;
  }
  return [numbered ? h("ol", { start: parseInt(first) }, items) : h("ul", items), at];
}

function spans(text, depth = 0) {
  if (depth > MAX_DEPTH || text.length > MAX_STYLED_CHARACTERS) return [text];
  const nodes = [];
  let at = 0;
  for (const found of text.matchAll(SPAN)) {
    nodes.push(text.slice(at, found.index), span(found, depth + 1));
    at = found.index + found[0].length;
  }
  return [...nodes, text.slice(at)];
}

function span({ 0: whole, groups }, depth) {
  if (groups.escaped) return groups.escaped;
  if (groups.code) return h("code", groups.code);
  const tag = ["strong", "del", "em"].find((name) => groups[name]);
  if (tag) return h(tag, spans(groups[tag], depth));
  const href = groups.address ?? groups.target;
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return whole;
  const label = groups.label ? spans(groups.label, depth) : href;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}
