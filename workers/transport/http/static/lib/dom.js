// Building pages. Nothing is ever parsed as HTML, so text stays text; the page's policy forbids the alternative.

import { visible } from "./text.js";

/**
 * `h("a.link", {href}, "text", child)`. An attribute named `on...` is a listener; false and null are left out.
 * @template {string} Spec
 * @param {Spec} spec
 * @param {[(Attributes | Child)?, ...Child[]]} rest
 */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? /** @type {Attributes} */ (rest.shift()) : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : visible(`${value}`));
  }
  fill(element, /** @type {Child[]} */ (rest));
  return /** @type {Tagged<Spec>} */ (element);
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
}

/** @param {Element} element @param {Child} child */
function append(element, child) {
  if (Array.isArray(child)) for (const one of child) append(element, one);
  else if (child instanceof Node) element.append(child);
  else if (child || child === 0) element.append(visible(`${child}`));
}

/** @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/**
 * `fill`, for what is polled: it leaves the page alone while `data` is the same.
 * @param {Element} element @param {unknown} data @param {() => Child} draw
 */
export function refill(element, data, draw) {
  const mark = JSON.stringify(data);
  if (drawn.get(element) === mark) return;
  drawn.set(element, mark);
  keepingFocus(element, () => fill(element, draw()));
}

/**
 * Likewise for a list. The row of an item that has not changed stays, with whatever is typed or selected in it.
 * @template T
 * @param {Element} list @param {T[]} items @param {(item: T) => Element} draw
 */
export function relist(list, items, draw) {
  const old = new Map([...list.children].map((row) => [drawn.get(row), row]));
  const rows = items.map((item) => {
    const mark = JSON.stringify(item);
    const row = old.get(mark) ?? draw(item);
    old.delete(mark);
    drawn.set(row, mark);
    return row;
  });
  keepingFocus(list, () => {
    for (const row of old.values()) row.remove();
    rows.forEach((row, place) => {
      if (list.children[place] !== row) list.insertBefore(row, list.children[place] ?? null);
    });
  });
}

/** A link that is drawn anew keeps the focus. A button does not, since it may now do something else.
 * @param {Element} element @param {() => void} change */
function keepingFocus(element, change) {
  const focused = element.contains(document.activeElement) && document.activeElement?.getAttribute("href");
  change();
  if (!focused || element.contains(document.activeElement)) return;
  [...element.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
}

/** @param {Node} node */
export function isSelected(node) {
  const selection = getSelection();
  return Boolean(selection && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node));
}

/** @type {WeakMap<Node, AbortController>} */
const postponed = new WeakMap();

/** Redraws once nothing in `node` is selected. A later redraw replaces one that waits.
 * @param {Node} node @param {() => void} redraw */
export function whenUnselected(node, redraw) {
  postponed.get(node)?.abort();
  if (!isSelected(node)) return redraw();
  const waiting = new AbortController();
  postponed.set(node, waiting);
  document.addEventListener("selectionchange", () => whenUnselected(node, redraw), { signal: waiting.signal });
}

/** Adds to a scrolled page above what is being read, which stays where it is.
 * @param {Element} scroller @param {Element} anchor @param {() => void} add */
export function keepingPlace(scroller, anchor, add) {
  const { top } = anchor.getBoundingClientRect();
  add();
  scroller.scrollTop += anchor.getBoundingClientRect().top - top;
}
