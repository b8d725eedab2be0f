// The parts that several views are made of.

import { addressOf } from "./address.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

const TYPING_MS = 250;

/** @param {Tone} tone @param {string} text */
export const badge = (tone, text) => h(`span.badge.${tone}`, text);

/** Words between backticks are set as code. @param {string} text */
export const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));

/** @param {unknown} why an error, or its words */
export function problem(why) {
  return h(".problem", { role: "alert" }, icon("alert"), h("span", why instanceof Error ? why.message : `${why}`));
}

/** @param {string} words @param {import("./icons.js").Icon} symbol */
export const marker = (words, symbol = "alert") => h(".marker", icon(symbol), h("span", words));

/** @param {string} text */
export const output = (text) => h("pre.output", { tabindex: 0 }, text);

/** @param {string} id @param {Child} label @param {number | null} [turn] */
export const sessionLink = (id, label, turn) => h("a", { href: addressOf(`sessions/${id}`, { turn }) }, label);

/** @param {string} name */
export const routineLink = (name) => h("a", { href: addressOf(`routines/${name}`) }, name);

/** @param {string} title @param {Child} tools @param {Child[]} content */
export function page(title, tools, ...content) {
  return h(".page", { tabindex: -1 }, h(".column", h("header.page-head", h("h1", title), h(".tools", tools)), content));
}

/** @param {string} title @param {Child} content @param {Child} [tools] */
export const section = (title, content, tools) =>
  h("section", { "aria-label": title }, h(".section-head", h("h2", title), tools), content);

/** @param {[term: string, value: Child][]} pairs those with no value are left out */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return h(
    "dl.pairs",
    known.map(([term, value]) => h("", h("dt", term), h("dd", value))),
  );
}

/** @param {string[]} headings one that starts with ">" is of a column of numbers @param {Child[][]} rows */
export function table(headings, rows) {
  /** @param {string} tag @param {Child[]} cells */
  const row = (tag, cells) =>
    h(
      "tr",
      cells.map((content, n) => h(headings[n].startsWith(">") ? `${tag}.number` : tag, content)),
    );
  const names = headings.map((text) => text.replace(">", ""));
  const body = rows.map((cells) => row("td", cells));
  return h(".card.scrolls", h("table", h("thead", row("th", names)), h("tbody", body)));
}

/** @param {string} label @param {Record<string, string>} options the words of each value @param {string} chosen */
export function select(label, options, chosen = "") {
  const node = h("select", { "aria-label": label });
  offer(node, options, chosen);
  return node;
}

/** @param {HTMLSelectElement} node @param {Record<string, string>} options @param {string} chosen */
export function offer(node, options, chosen = node.value) {
  const all = chosen in options ? options : { ...options, [chosen]: chosen };
  fill(
    node,
    Object.entries(all).map(([value, words]) => h("option", { value }, words)),
  );
  node.value = chosen;
}

/** Calls `act` once typing has paused. @param {HTMLElement[]} fields @param {AbortSignal} signal @param {() => void} act */
export function whenTyped(fields, signal, act) {
  let timer = 0;
  const onInput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || act(), TYPING_MS);
  };
  for (const field of fields) field.addEventListener("input", onInput);
}

/**
 * Asks in `place` before something is done. The focus goes to the button that does nothing.
 * @param {HTMLElement} place @param {{title: string, words: string, verb: string, otherwise: string}} question
 * @param {Trouble} trouble @param {() => Promise<unknown>} act
 */
export function confirmation(place, { title, words, verb, otherwise }, trouble, act) {
  const opener = document.activeElement;
  const close = () => {
    fill(place);
    if (opener instanceof HTMLElement) opener.focus();
  };
  const keep = h("button", { onclick: close }, otherwise);
  const buttons = h(".buttons", trouble.button(verb, act, { class: "primary" }), keep);
  const asked = h(".asked", h("header", icon("alert"), h("b", title)), h("p", words));
  fill(place, h("section.question", { role: "group", "aria-label": verb }, asked, buttons));
  keep.focus();
}

/** Where a view's actions say why they failed. */
export class Trouble {
  node = h(".trouble");

  /** Whether `action` succeeded. @param {() => Promise<unknown>} action */
  async attempt(action) {
    fill(this.node);
    try {
      await action();
      return true;
    } catch (error) {
      fill(this.node, problem(error));
      return false;
    }
  }

  /**
   * A button that acts once for each press. The second half of a double click is ignored, since by then it could land
   * on the next question, unread.
   * @param {Child} label @param {() => Promise<unknown>} action @param {Record<string, string>} attributes
   */
  button(label, action, attributes = {}) {
    const node = h("button", { type: "button", ...attributes }, label);
    node.addEventListener("click", async ({ detail }) => {
      if (detail > 1 || node.ariaBusy) return;
      node.ariaBusy = "true";
      await this.attempt(action);
      node.ariaBusy = null;
    });
    return node;
  }
}
