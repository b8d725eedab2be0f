// The question that asks whether a call may run. It shows all that would be done: the whole command, or the whole change.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { period } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, output, withCode } from "../lib/widgets.js";
import { diffLines } from "./diff.js";

const STILL_MS = 800;
const LOOK_MS = 100;

/** @param {string} label @param {string[]} rules */
function scope(label, rules) {
  const shown = rules.map((rule) => h("code", rule));
  return rules.length > 0 && h("p.always", `“${label}” holds in this session for `, shown);
}

/**
 * @param {string} session @param {Shown<api.Question>} question
 * @param {import("../lib/widgets.js").Trouble} trouble @param {() => void} [answered]
 */
export function questionCard(session, { seq, about, reason, time, expires, relayed, display }, trouble, answered) {
  const why = h("input", { "aria-label": "Reason for a denial", placeholder: "If you deny it, tell the model why" });
  /** @param {api.POST["/sessions/{session}/answer"]["body"]["verdict"]} verdict @param {string} label */
  const button = (verdict, label, style = "") => {
    const answer = () => ({ question: seq, verdict, reason: verdict.startsWith("deny") ? why.value.trim() : "" });
    const give = () => post("/sessions/{session}/answer", { session }, answer()).then(answered);
    return trouble.button(label, give, { class: style });
  };
  const { always = [], never = [] } = display;
  const asked = h(
    ".asked",
    h(
      "header",
      icon("shield"),
      h("b", "Allow ", h("code", about.name), relayed ? " for a helper?" : "?"),
      badge("warn", period({ since: time, until: expires })),
    ),
    output(display.proposal ?? ""),
    display.diff && diffLines(display.diff),
    h("p", withCode(reason)),
    `${always}` === `${never}` ? scope("Always", always) : [scope("Always allow", always), scope("Always deny", never)],
    why,
  );
  const more = h("small.below", { hidden: true }, "There is more below. Scroll to read it.");
  const buttons = h(
    ".buttons",
    button("allow", "Allow", "primary"),
    always.length > 0 && button("allow_always", "Always allow"),
    button("deny", "Deny"),
    never.length > 0 && button("deny_always", "Always deny", "quiet"),
  );
  const markOverflow = () => {
    more.hidden = asked.scrollHeight - asked.clientHeight < 24;
    more.classList.toggle("read", asked.scrollHeight - asked.clientHeight - asked.scrollTop < 24);
  };
  new ResizeObserver(() => requestAnimationFrame(markOverflow)).observe(asked);
  asked.addEventListener("scroll", markOverflow);
  ignoreClicksUntilStill(buttons);
  return h("section.question", { role: "group", "aria-label": "Permission" }, asked, more, buttons);
}

/** A click on buttons that have just come under the pointer was meant for what was there before.
 * @param {HTMLElement} buttons */
function ignoreClicksUntilStill(buttons) {
  let top = Number.NaN;
  let since = 0;
  const isStill = () => {
    if (top !== buttons.offsetTop) [top, since] = [buttons.offsetTop, performance.now()];
    const still = performance.now() - since > STILL_MS;
    for (const button of buttons.children) button.ariaDisabled = `${!still}`;
    return still;
  };
  const timer = setInterval(() => (buttons.isConnected ? isStill() : clearInterval(timer)), LOOK_MS);
  isStill();
  buttons.addEventListener("click", (event) => event.detail > 0 && !isStill() && event.stopPropagation(), true);
}
