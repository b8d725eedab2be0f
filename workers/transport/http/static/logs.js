// What the workers print, newest last.

import { poll } from "./api.js";
import { h, page, problem, refill, sessionLink } from "./dom.js";
import { clock } from "./format.js";

const LINES = 300;
const TYPING_MS = 250;

export function logsView({ query, signal, stack }) {
  const session = query.get("session") ?? "";
  const worker = h("select", { "aria-label": "Worker", onchange: watch });
  const problems = h("input", { type: "checkbox", onchange: watch });
  const text = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the log",
    "data-main-field": true,
  });
  const lines = h(".card.lines", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "The workers' log" });
  let [polling, typing] = [null, 0];

  function show(found) {
    const atEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 40;
    const top = lines.scrollTop;
    refill(lines, found, () => (found.lines.length ? found.lines.map(line) : h("p.empty", "No line matches.")));
    lines.scrollTop = atEnd ? lines.scrollHeight : top;
  }

  function watch() {
    polling?.abort();
    polling = new AbortController();
    const filter = new URLSearchParams({
      limit: LINES,
      session,
      worker: worker.value,
      text: text.value,
      problems: problems.checked,
    });
    const failed = (error) => refill(lines, error.message, () => problem(error.message));
    poll(`/logs?${filter}`, 2000, AbortSignal.any([signal, polling.signal]), show, failed);
  }

  const offer = (name) =>
    [...worker.options].some(({ value }) => value === name) || worker.add(new Option(name || "All workers", name));
  ["", "supervisor", query.get("worker") ?? ""].forEach(offer);
  stack.watch(signal, ({ status }) => status?.workers.forEach(({ name }) => offer(name)));
  worker.value = query.get("worker") ?? "";
  text.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(watch, TYPING_MS);
  });
  watch();
  const only = session && h("a.button", { href: "#/logs", title: "Show every session's lines" }, `${session} ×`);
  const view = page("Logs", [only, h("label", problems, "Problems only"), worker, text], lines);
  view.classList.add("fills");
  return view;
}

function line({ time, worker, level, text, session }) {
  const when = h("time", { title: new Date(time * 1000).toLocaleString() }, clock(time));
  return h(
    ".line",
    { "data-level": level },
    when,
    h("b", worker),
    h("span", text, session && [" ", sessionLink(session, session)]),
  );
}
