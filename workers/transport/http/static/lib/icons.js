// The icons, each one stroked path on a grid of 24.

const ICONS = {
  overview: "M4 11l8-7 8 7v9h-5v-6H9v6H4z",
  routines: "M4 6h16v14H4zM4 11h16M8 3v4M16 3v4",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15 9v.1",
  bell: "M6 16v-5a6 6 0 0 1 12 0v5l2 2H4zM10 21h4",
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

/** @typedef {keyof typeof ICONS} Icon */

/** @param {Icon} name */
export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}
