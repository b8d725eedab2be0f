// The first page: start a session, or pick one.

import { get, poll, post } from "./api.js";
import { Composer } from "./composer.js";
import { badge, h, page, problem, refill, sessionLink } from "./dom.js";
import { ago, plural } from "./format.js";

export function sessionsView({ signal, stack }) {
  const composer = new Composer({ name: "new", placeholder: "What should the agent do?", send: start });
  const list = h(".card.list");
  const search = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter sessions", oninput: draw });
  const more = h("button.more", { hidden: true, onclick: () => composer.attempt(loadOlder) }, "Show older sessions");
  let [newest, older, cursor] = [null, [], null];

  function draw() {
    if (!newest) return;
    const known = [...newest, ...older.filter(({ id }) => !newest.some((other) => other.id === id))];
    const wanted = search.value.trim().toLowerCase();
    const shown = known.filter(({ id, title, chat }) => `${id} ${title} ${chat}`.toLowerCase().includes(wanted));
    const rows = shown.map((session) => ({
      ...session,
      updated: ago(session.updated),
      state: stack.stateOf(session),
    }));
    const nothing = known.length
      ? "No session here matches."
      : "No sessions yet. Those from an editor or a terminal appear here too.";
    refill(list, [rows, nothing], () => (rows.length ? rows.map(row) : h("p.empty", nothing)));
    more.hidden = !cursor;
  }

  async function loadOlder() {
    const found = await get(`/sessions?cursor=${encodeURIComponent(cursor)}`);
    [older, cursor] = [[...(older.length ? older : newest), ...found.sessions], found.cursor];
    draw();
  }

  const show = (found) => {
    [newest, cursor] = [found.sessions, older.length ? cursor : found.cursor];
    draw();
  };
  poll("/sessions", 3000, signal, show, (error) => refill(list, error.message, () => problem(error.message)));
  requestAnimationFrame(() => composer.focus());
  return page(
    "Sessions",
    null,
    h(".starter", composer.node),
    h(".section-head", h("h2", "Recent"), search),
    list,
    more,
  );
}

async function start(content, key) {
  const { id } = await post("/sessions", {}, `new-${key}`);
  await post(`/sessions/${id}/prompt`, { content }, key);
  location.hash = `/sessions/${id}`;
}

function row({ id, title, turns, updated, chat, parent, state, problem: trouble }) {
  const facts = [id, plural(turns, "turn"), chat && "chat", parent && "delegated"].filter(Boolean).join(" · ");
  return sessionLink(
    id,
    h("span.about", h("b", title || "New session"), h("small", trouble?.message ?? facts)),
    trouble ? badge("bad", "unreadable") : state && badge(...state),
    h("small", updated),
  );
}
