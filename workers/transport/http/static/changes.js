// What a session or one of its turns changed in the workspace, and the means to take that back.

import { get, post } from "./api.js";
import { diffLines } from "./calls.js";
import { fill, h, icon, page, problem } from "./dom.js";
import { plural } from "./format.js";

const SHOWN_LINES = 5000;
const SHOWN_LINE_CHARACTERS = 2000;

export function changesView({ id, query }) {
  const path = `/sessions/${id}`;
  const turn = Number(query.get("turn")) || null;
  const [notice, diff] = [h("", { "aria-live": "polite" }), h(".stack")];
  const undoButton = h("button", { hidden: true, onclick: () => ask() }, icon("again"), "Undo…");

  const load = () =>
    get(`${path}/diff${turn ? `?turn=${turn}` : ""}`).then(
      (changes) => {
        undoButton.hidden = !changes.files.length;
        fill(diff, drawChanges(changes, id));
      },
      (error) => fill(diff, problem(error.message)),
    );

  const close = () => (fill(notice), undoButton.focus());

  function ask() {
    const keep = h("button", { onclick: close }, "Keep the changes");
    const card = h(
      "section.question",
      { role: "group", "aria-label": "Undo" },
      h("header", icon("again"), h("b", `Undo ${turn ? `turn ${turn}` : "the last turn that changed files"}?`)),
      h("p", "Its files go back to how they were before it, unless they have been changed since. The model is told."),
      h(".buttons", h("button.primary", { onclick: ({ detail }) => detail < 2 && undo() }, "Undo"), keep),
    );
    fill(notice, card);
    keep.focus();
  }

  /** `again` is the turn whose undo is to be taken back. */
  async function undo(again) {
    undoButton.disabled = true;
    fill(notice, h(".activity", icon("ring"), again ? "Redoing" : "Undoing"));
    const redo = (report) => h(".buttons", h("button", { onclick: () => undo(report.turn) }, "Redo"));
    const draw = (report) => drawUndone(report, again, !again && hadEffect(report) && redo(report));
    const body = again ? { turn: again, redo: true } : { turn };
    fill(notice, await post(`${path}/undo`, body).then(draw, (error) => problem(error.message)));
    await load();
    undoButton.disabled = false;
  }

  load();
  const all = turn && h("a.button", { href: `#${path}?changes` }, "All turns");
  const tools = [undoButton, all, h("a.button", { href: `#${path}` }, "Back to the session")];
  return page(turn ? `Changes of turn ${turn}` : "Changes", tools, h(".changes", notice, diff));
}

const list = (heading, names) =>
  names.length > 0 &&
  h(
    "",
    h("b", heading),
    h(
      "ul",
      { "aria-label": heading },
      names.map((name) => h("li", name)),
    ),
  );

const hadEffect = ({ restored, removed }) => restored.length + removed.length > 0;

function drawUndone(report, again, buttons) {
  const { turn, restored, removed, kept, uncovered } = report;
  const undid = `${again ? "Redid" : "Undid"} ${kept.length ? "part of " : ""}turn ${turn}`;
  return h(
    "section.card.report",
    h("h2", hadEffect(report) ? undid : `Nothing of turn ${turn} could be ${again ? "brought" : "taken"} back`),
    list("Put back", restored),
    list("Removed", removed),
    list("Kept", kept),
    list("Not covered", uncovered),
    buttons,
  );
}

function drawChanges({ patch, files, uncovered, notices }, id) {
  const lines = patch.split("\n", SHOWN_LINES + 1);
  const cut = `The rest is not shown. \`perdure sessions diff ${id}\` prints it all.`;
  return [
    h("p", files.length ? `${plural(files.length, "file")} changed.` : "No file was changed."),
    notices.map((words) => h(".marker", icon("alert"), words)),
    sections(lines.slice(0, SHOWN_LINES)).map(drawFile),
    lines[SHOWN_LINES] && h(".marker", icon("alert"), cut),
    uncovered.length > 0 && h("section.card.report", list("Not covered", uncovered)),
  ];
}

/** One for each `diff --git` of a patch: its paths, git's remarks such as "new file mode", and its hunks. */
function sections(lines) {
  const found = [];
  for (const line of lines) {
    const last = found.at(-1);
    if (line.startsWith("diff --git ")) found.push({ paths: line.slice(11), remarks: [], lines: [] });
    else if (line.startsWith("@@")) last.lines.push("@");
    else if (last?.lines.length && /^[-+ ]/.test(line)) last.lines.push(shortened(line));
    else if (!/^(index |--- |\+\+\+ |$)/.test(line)) last.remarks.push(line.replace("\\ ", ""));
  }
  return found;
}

const shortened = (line) => (line.length > SHOWN_LINE_CHARACTERS ? `${line.slice(0, SHOWN_LINE_CHARACTERS)}…` : line);

function drawFile({ paths, remarks, lines }) {
  const counted = (sign) => lines.filter((line) => line[0] === sign).length;
  const facts =
    lines.length > 0 && h("span.facts", h("ins", `+${counted("+")}`), h("del", `−${counted("-")}`));
  const renamed = remarks.find((remark) => remark.startsWith("rename to "))?.slice("rename to ".length);
  const name = renamed ?? paths.replace(/^("?)a\/(.*) \1b\/\2$/, "$1$2");
  return h(
    "details.call",
    { open: true },
    h("summary", h("code", { title: name }, name), facts),
    h(
      ".call-body",
      remarks.length > 0 && h("p", remarks.join(", ")),
      lines.length > 0 && diffLines({ lines: lines.slice(1) }),
    ),
  );
}
