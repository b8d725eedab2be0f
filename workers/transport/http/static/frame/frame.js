// The frame around the views: navigation, keys, and how far the page can be relied on.

import { addressOf, currentPlace } from "../lib/address.js";
import { fill, h, refill, relist } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { Outbox } from "../lib/outbox.js";
import { Stack } from "../lib/stack.js";
import { THEME } from "../lib/storage.js";
import { visible } from "../lib/text.js";
import { sessionLink, withCode } from "../lib/widgets.js";
import { sessionView } from "../session/page.js";
import { changesView } from "../views/changes.js";
import { logsView } from "../views/logs.js";
import { overviewView } from "../views/overview.js";
import { routineView } from "../views/routine.js";
import { routineFormView } from "../views/routine_form.js";
import { routinesView } from "../views/routines.js";
import { sessionsView } from "../views/sessions.js";
import { usageView } from "../views/usage.js";
import { workersView } from "../views/workers.js";
import { announceQuestions } from "./notifications.js";
import { logo } from "./sign_in.js";

const RECENT_SESSIONS = 20;

/** @type {{name: import("../lib/icons.js").Icon, title: string, draw: (visit: Visit) => Child}[]} */
const VIEWS = [
  { name: "overview", title: "Overview", draw: overviewView },
  {
    name: "sessions",
    title: "Sessions",
    draw: (visit) => (!visit.id ? sessionsView : visit.query.has("changes") ? changesView : sessionView)(visit),
  },
  {
    name: "routines",
    title: "Routines",
    draw: (visit) => (visit.id ? routineView : visit.query.has("add") ? routineFormView : routinesView)(visit),
  },
  { name: "workers", title: "Workers", draw: workersView },
  { name: "usage", title: "Usage", draw: usageView },
  { name: "logs", title: "Logs", draw: logsView },
];

const currentView = () => VIEWS.find(({ name }) => name === currentPlace().name) ?? VIEWS[0];

/** @param {AbortSignal} signal @param {() => void} signOut */
export function showFrame(signal, signOut) {
  const stack = new Stack(signal);
  const outbox = new Outbox(signal);
  const main = h("main", { tabindex: -1 });
  const banner = h(".banner", { role: "status" });
  const sidebar = new Sidebar(stack, signOut);
  const focusPage = () => /** @type {HTMLElement} */ (main.querySelector(".page, .scroller") ?? main).focus();
  const skip = h("button.skip", { onclick: focusPage }, "Skip to the page");
  fill(document.body, skip, sidebar.node, h(".beside", banner, main));

  function draw() {
    const { id, name } = currentPlace();
    const { advice } = stack.health;
    const asking = stack.status?.waits.find(({ awaits }) => awaits === "permission")?.turns;
    const title = name === "sessions" && id ? stack.titleOf(id) : id || currentView().title;
    document.title = visible(`${advice ? "⚠ " : ""}${asking ? `(${asking}) ` : ""}${title} · Perdure`);
    main.classList.toggle("stale", Boolean(stack.silence));
    refill(banner, [advice], () => advice && [icon("alert"), h("span", withCode(advice))]);
    sidebar.draw(asking);
  }

  let view = new AbortController();
  function route() {
    view.abort();
    view = new AbortController();
    const { id, query } = currentPlace();
    fill(main, currentView().draw({ id, query, stack, outbox, signal: AbortSignal.any([signal, view.signal]) }));
    draw();
  }

  stack.addEventListener("change", draw, { signal });
  outbox.addEventListener("created", () => stack.refresh(), { signal });
  addEventListener("hashchange", route, { signal });
  addEventListener("keydown", (event) => shortcut(event, focusPage), { signal });
  announceQuestions(stack, signal);
  route();
}

class Sidebar {
  #stack;
  #asking = h("span");
  #links = VIEWS.map(({ name, title }, n) =>
    h("a", { href: addressOf(name) }, icon(name), title, n === 0 && this.#asking, h("kbd", n + 1)),
  );
  #recent = h("nav.recent", { "aria-label": "Recent sessions" });
  #health = h("a.health", { href: addressOf("workers") });

  /** @param {Stack} stack @param {() => void} signOut */
  constructor(stack, signOut) {
    this.#stack = stack;
    /** @param {import("../lib/icons.js").Icon} name @param {string} label @param {() => void} onclick */
    const tool = (name, label, onclick) =>
      h("button.quiet", { title: label, "aria-label": label, onclick }, icon(name));
    const tools = [tool("moon", "Switch between light and dark", switchTheme), tool("leave", "Sign out", signOut)];
    this.node = h(
      "aside",
      h("a.brand", { href: addressOf("overview") }, logo(), "Perdure"),
      h("nav.views", { "aria-label": "Views" }, this.#links),
      this.#recent,
      h("footer", this.#health, tools),
    );
  }

  /** @param {number | undefined} asking how many questions are open */
  draw(asking) {
    const stack = this.#stack;
    this.#links.forEach((link, n) => {
      link.ariaCurrent = VIEWS[n] === currentView() ? "page" : null;
    });
    refill(this.#asking, [asking], () => asking && h("span.count", { title: "Open questions" }, asking));
    const sessions = (stack.recent?.sessions ?? []).filter(({ parent }) => !parent).slice(0, RECENT_SESSIONS);
    const { id: current } = currentPlace();
    const rows = sessions.map((one) => ({ id: one.id, title: one.title, state: stack.stateOf(one), current }));
    relist(this.#recent, rows, ({ id, title, state: [tone, words] }) => {
      const dot = !["done", "idle", "cancelled"].includes(words) && h(`i.dot.${tone}`, { title: words });
      const link = sessionLink(id, [h("span", title || "New session"), dot]);
      link.ariaCurrent = id === current ? "page" : null;
      return link;
    });
    const [tone, words] = stack.health.state;
    refill(this.#health, words, () => [h(`i.dot.${tone}`), words]);
  }
}

/** @param {KeyboardEvent} event @param {() => void} focusPage */
function shortcut(event, focusPage) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target instanceof Element && event.target.matches("input, textarea, select")) {
    if (event.key === "Escape" && !event.isComposing) focusPage();
  } else if (event.key === "/") {
    event.preventDefault();
    /** @type {HTMLElement | null} */ (document.querySelector("[data-main-field]"))?.focus();
  } else if (VIEWS[Number(event.key) - 1]) {
    event.preventDefault();
    location.hash = addressOf(VIEWS[Number(event.key) - 1].name);
  }
}

function switchTheme() {
  const now = localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  const next = now === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = next;
  localStorage.setItem(THEME, next);
}
