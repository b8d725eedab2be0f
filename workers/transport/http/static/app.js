// The frame around the views: signing in, navigation, keys, and the state of the connection.

import { connection, token } from "./api.js";
import { changesView } from "./changes.js";
import { fill, h, icon, problem, refill, sessionLink } from "./dom.js";
import { logsView } from "./logs.js";
import { sessionView } from "./session.js";
import { sessionsView } from "./sessions.js";
import { Stack } from "./stack.js";
import { usageView } from "./usage.js";
import { workersView } from "./workers.js";

const VIEWS = new Map([
  ["sessions", sessionsView],
  ["workers", workersView],
  ["usage", usageView],
  ["logs", logsView],
]);
const THEME = "perdure.theme";

let signedIn = new AbortController();

const capital = (name) => name[0].toUpperCase() + name.slice(1);
const logo = () => h("img", { src: "/static/icon.svg", alt: "", width: 26, height: 26 });

function place() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, id] = path.split("/");
  return {
    path,
    name: VIEWS.has(name) ? name : "sessions",
    id: /^[\w-]+$/.test(id ?? "") && id,
    query: new URLSearchParams(query),
  };
}

/** The link from `perdure web` carries the token. It is taken out of the address, where it would be seen and shared. */
function takeToken() {
  const { path, query } = place();
  if (!query.has("token")) return false;
  token.set(query.get("token"));
  history.replaceState(null, "", `#/${path}`);
  return true;
}

function start(complaint) {
  signedIn.abort();
  signedIn = new AbortController();
  if (/^[ -~]+$/.test(token.get() ?? "")) showConsole(signedIn.signal);
  else showSignIn(complaint);
}

function signOut(complaint) {
  token.forget();
  start(complaint);
}

function showSignIn(complaint) {
  const field = h("input", {
    type: "password",
    "aria-label": "Token",
    placeholder: "Token",
    required: true,
    autocomplete: "off",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(field.value.trim());
    start("A token holds only ASCII characters.");
  };
  const advice = h("p", "Run ", h("code", "perdure web"), " for a link that signs you in, or paste the token here.");
  const form = h(
    "form.card.sign-in",
    { onsubmit },
    logo(),
    h("h1", "Perdure"),
    advice,
    complaint && problem(complaint),
  );
  form.append(field, h("button.primary", "Sign in"));
  fill(document.body, h("main.alone", form));
  field.focus();
}

function showConsole(signal) {
  const stack = new Stack(signal);
  const main = h("main", { tabindex: -1 });
  const offline = h(".offline", { role: "status", hidden: true }, icon("ring"), "Reconnecting. Nothing is lost.");
  const links = [...VIEWS.keys()].map((name, n) =>
    h("a", { href: `#/${name}` }, icon(name), capital(name), h("kbd", n + 1)),
  );
  const [recent, health] = [h("nav.recent", { "aria-label": "Recent sessions" }), h("a.health", { href: "#/workers" })];
  const tool = (name, label, onclick) => h("button.quiet", { title: label, "aria-label": label, onclick }, icon(name));
  const sidebar = h(
    "aside",
    h("a.brand", { href: "#/sessions" }, logo(), "Perdure"),
    h("nav.views", { "aria-label": "Views" }, links),
    recent,
    h(
      "footer",
      health,
      tool("moon", "Switch between light and dark", switchTheme),
      tool("leave", "Sign out", () => signOut()),
    ),
  );
  fill(document.body, h("button.skip", { onclick: () => main.focus() }, "Skip to the page"), sidebar, main, offline);

  let view = new AbortController();
  const route = () => {
    if (signal.aborted) return;
    view.abort();
    view = new AbortController();
    const { name, id, query } = place();
    links.forEach((link) => (link.ariaCurrent = link.hash === `#/${name}` ? "page" : null));
    if (id) stack.refresh();
    const ofSession = query.has("changes") ? changesView : sessionView;
    const draw = name === "sessions" && id ? ofSession : VIEWS.get(name);
    fill(main, draw({ id, query, stack, signal: view.signal }));
    stack.watch(view.signal, () => drawSidebar(stack, recent, health));
  };
  signal.addEventListener("abort", () => view.abort());
  addEventListener("hashchange", route, { signal });
  addEventListener("keydown", (event) => shortcut(event, links), { signal });
  connection.addEventListener("offline", () => (offline.hidden = false), { signal });
  connection.addEventListener("online", () => (offline.hidden = true), { signal });
  connection.addEventListener("unauthorized", () => signOut("That token was refused."), { signal });
  route();
}

function drawSidebar(stack, recent, health) {
  const { name, id: current } = place();
  const rows = stack.sessions.filter(({ parent }) => !parent).map((one) => [one.id, one.title, stack.stateOf(one)]);
  refill(recent, [rows, current], () =>
    rows.map(([id, title, state]) => {
      const link = sessionLink(
        id,
        h("span", title || "New session"),
        state && h(`i.dot.${state[0]}`, { title: state[1] }),
      );
      link.ariaCurrent = id === current ? "page" : null;
      return link;
    }),
  );
  const asking = stack.status?.waits.find(({ awaits }) => awaits === "permission")?.turns;
  document.title = `${asking ? `(${asking}) ` : ""}${current ? stack.titleOf(current) : capital(name)} · Perdure`;
  const down = stack.status?.workers.find(({ state }) => state !== "running");
  const words = down ? `${down.name} is ${down.state}` : "All workers up";
  if (stack.status) refill(health, words, () => [h(`i.dot.${down ? "bad" : "good"}`), words]);
}

function shortcut(event, links) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape" && !event.isComposing) document.querySelector("main").focus();
  } else if (event.key === "/") {
    event.preventDefault();
    document.querySelector("[data-main-field]")?.focus();
  } else if (/^[1-9]$/.test(event.key)) {
    event.preventDefault();
    links[event.key - 1]?.click();
  }
}

function switchTheme() {
  const now = localStorage.getItem(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem(THEME, (document.documentElement.dataset.theme = now === "dark" ? "light" : "dark"));
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
addEventListener("hashchange", () => takeToken() && start());
takeToken();
start();
