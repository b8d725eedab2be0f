// What a session or one of its turns changed in the workspace, and the means to take that back.

import { addressOf } from "../lib/address.js";
import { get, post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { confirmation, marker, page, problem, Trouble } from "../lib/widgets.js";
import { diffCounts, diffLines } from "../session/diff.js";

const SHOWN_LINES = 5000;
const SHOWN_LINE_CHARACTERS = 2000;
const UNDOING = "Its files go back to how they were before it, unless they have been changed since. The model is told.";

/** @param {Visit} visit */
export function changesView({ id: session, query }) {
  const turn = Number(query.get("turn")) || null;
  const trouble = new Trouble();
  const [notice, diff] = [h("", { "aria-live": "polite" }), h(".stack")];
  const title = `Undo ${turn ? `turn ${turn}` : "the last turn that changed files"}?`;
  const question = { title, words: UNDOING, verb: "Undo", otherwise: "Keep the changes" };
  const ask = () => confirmation(notice, question, trouble, undoAsShown);
  const undoButton = h("button", { hidden: true, onclick: ask }, icon("again"), "Undo…");

  const lastRecord = async () => (await get("/sessions/{session}", { session, messages: false })).seq;
  let shownAt = 0;

  async function load() {
    try {
      shownAt = await lastRecord();
      const changes = await get("/sessions/{session}/diff", { session, turn });
      undoButton.hidden = !changes.files.length;
      fill(diff, drawChanges(changes, session));
    } catch (error) {
      fill(diff, problem(error));
    }
  }

  /** Another turn may have become the last since the page was drawn. */
  async function undoAsShown() {
    if (turn || shownAt === (await lastRecord())) return undo({ turn });
    await load();
    fill(notice, marker("The session has gone on meanwhile, so nothing was undone. These are its changes now."));
  }

  /** @param {api.POST["/sessions/{session}/undo"]["body"]} what */
  async function undo(what) {
    undoButton.disabled = true;
    fill(notice, h(".activity", icon("ring"), what.redo ? "Redoing" : "Undoing"));
    /** @param {api.UndoneTurn} report */
    const draw = (report) => {
      const redo = trouble.button("Redo", () => undo({ turn: report.turn, redo: true }));
      return drawUndone(report, Boolean(what.redo), !what.redo && hadEffect(report) && h(".buttons", redo));
    };
    fill(notice, await post("/sessions/{session}/undo", { session }, what).then(draw, problem));
    await load();
    undoButton.disabled = false;
  }

  load();
  const all = turn && h("a.button", { href: addressOf(`sessions/${session}`, { changes: 1 }) }, "All turns");
  const back = h("a.button", { href: addressOf(`sessions/${session}`) }, "Back to the session");
  return page(
    turn ? `Changes of turn ${turn}` : "Changes",
    [undoButton, all, back],
    h(".changes", notice, trouble.node, diff),
  );
}

/** @param {string} heading @param {string[]} names */
function list(heading, names) {
  const items = names.map((name) => h("li", name));
  return names.length > 0 && h("", h("b", heading), h("ul", { "aria-label": heading }, items));
}

/** @param {api.UndoneTurn} report */
const hadEffect = ({ restored, removed }) => restored.length + removed.length > 0;

/** @param {api.UndoneTurn} report @param {boolean} isRedo @param {Child} buttons */
function drawUndone(report, isRedo, buttons) {
  const { turn, restored, removed, kept, uncovered } = report;
  const undid = `${isRedo ? "Redid" : "Undid"} ${kept.length ? "part of " : ""}turn ${turn}`;
  return h(
    "section.card.report",
    h("h2", hadEffect(report) ? undid : `Nothing of turn ${turn} could be ${isRedo ? "brought" : "taken"} back`),
    list("Put back", restored),
    list("Removed", removed),
    list("Kept", kept),
    list("Not covered", uncovered),
    buttons,
  );
}

/** @param {api.WorkspaceDiff} changes @param {string} session */
function drawChanges({ patch, files, uncovered, notices }, session) {
  const lines = patch.split("\n", SHOWN_LINES + 1);
  return [
    h("p", files.length ? `${plural(files.length, "file")} changed.` : "No file was changed."),
    notices.map((words) => marker(words)),
    sections(lines.slice(0, SHOWN_LINES)).map(drawFile),
    lines[SHOWN_LINES] && marker(`The rest is not shown. \`perdure sessions diff ${session}\` prints it all.`),
    uncovered.length > 0 && h("section.card.report", list("Not covered", uncovered)),
  ];
}

/** @typedef {{paths: string, remarks: string[], lines: string[]}} Section */

/** One for each `diff --git` of a patch: its paths, git's remarks such as "new file mode", and its hunks.
 * @param {string[]} lines */
function sections(lines) {
  /** @type {Section[]} */
  const found = [];
  for (const line of lines) {
    const last = found.at(-1);
    if (line.startsWith("diff --git ")) found.push({ paths: line.slice(11), remarks: [], lines: [] });
    else if (line.startsWith("@@")) last?.lines.push("@");
    else if (last?.lines.length && /^[-+ ]/.test(line)) last.lines.push(shortened(line));
    else if (!/^(index |--- |\+\+\+ |$)/.test(line)) last?.remarks.push(line.replace("\\ ", ""));
  }
  return found;
}

/** @param {string} line */
const shortened = (line) => (line.length > SHOWN_LINE_CHARACTERS ? `${line.slice(0, SHOWN_LINE_CHARACTERS)}…` : line);

/** @param {Section} section */
function drawFile({ paths, remarks, lines }) {
  /** @param {string} sign */
  const counted = (sign) => lines.filter((line) => line[0] === sign).length;
  const facts = lines.length > 0 && h("span.facts", diffCounts(counted("+"), counted("-")));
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
