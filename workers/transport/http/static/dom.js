// Building pages. Nothing is ever parsed as HTML, so text stays text; the page's policy forbids the alternative.

/** `h("a.link", {href}, "text", child)`. An attribute named `on...` is a listener; false and null are left out. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...rest);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const drawn = new WeakMap();

/** `fill`, for what is polled: it leaves the page alone while `data` is the same, and keeps the focus on its link. */
export function refill(element, data, draw) {
  const mark = JSON.stringify(data);
  if (drawn.get(element) === mark) return;
  drawn.set(element, mark);
  const focused = element.contains(document.activeElement) && document.activeElement.getAttribute("href");
  fill(element, draw());
  if (focused) [...element.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
}

const ICONS = {
  sessions: "M4 5h16v11H10l-4 4v-4H4z",
  workers: "M3 12h4l3-7 4 14 3-7h4",
  usage: "M5 20v-7M12 20V4M19 20V9",
  logs: "M4 6h16M4 12h16M4 18h10",
  plus: "M12 5v14M5 12h14",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
  check: "M5 13l4 4L19 7",
  cross: "M6 6l12 12M18 6L6 18",
  dash: "M6 12h12",
  ring: "M12 4a8 8 0 1 0 8 8",
  circle: "M12 5a7 7 0 1 0 .01 0",
  clock: "M12 4a8 8 0 1 0 .01 0M12 8v4l3 2",
  queue: "M4 6h16M4 12h8M4 18h8M18 12v7M15 16l3 3 3-3",
  shield: "M12 3l8 3v6c0 4-3 8-8 9-5-1-8-5-8-9V6zM9 12l2 2 4-4",
  alert: "M12 4l9 16H3zM12 10v4M12 17v.1",
  again: "M4 12a8 8 0 1 0 3-6M4 4v5h5",
  moon: "M20 14A8 8 0 1 1 10 4a7 7 0 0 0 10 10",
  leave: "M10 5H5v14h5M15 8l4 4-4 4M19 12H9",
};

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const problem = (text) => h(".problem", { role: "alert" }, icon("alert"), h("span", text));
export const sessionLink = (id, ...children) => h("a", { href: `#/sessions/${encodeURIComponent(id)}` }, children);

export function page(title, tools, ...content) {
  return h(".page", h(".column", h("header.page-head", h("h1", title), h(".tools", tools)), content));
}

/** A heading that starts with ">" is of a column of numbers. */
export function table(headings, rows) {
  const cell = (tag, index, content) => h(headings[index].startsWith(">") ? `${tag}.number` : tag, content);
  const head = h(
    "tr",
    headings.map((text, index) => cell("th", index, text.replace(">", ""))),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      row.map((content, index) => cell("td", index, content)),
    ),
  );
  return h(".card.scrolls", h("table", h("thead", head), h("tbody", body)));
}
