// Telling somebody who is looking elsewhere that a question waits.

import { addressOf } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { visible } from "../lib/text.js";

const MAX_AT_ONCE = 3;

const permission = () => globalThis.Notification?.permission;

/** A browser asks for its permission only after a click. */
export function notifyButton() {
  const button = h("button", { hidden: permission() !== "default" }, icon("bell"), "Notify me of questions");
  button.addEventListener("click", async () => {
    button.hidden = (await Notification.requestPermission()) !== "default";
  });
  return button;
}

/** @param {import("../lib/stack.js").Stack} stack @param {AbortSignal} signal */
export function announceQuestions(stack, signal) {
  /** @type {Map<string, Notification | null>} */
  let known = new Map();
  /** @param {typeof known} open */
  const closeOthers = (open) => {
    for (const [tag, notification] of known) if (!open.has(tag)) notification?.close();
    known = open;
  };
  signal.addEventListener("abort", () => closeOthers(new Map()));
  stack.watch(signal, () => {
    if (!stack.status?.turns) return;
    const isAway = permission() === "granted" && (document.hidden || !document.hasFocus());
    let room = isAway ? MAX_AT_ONCE : 0;
    const open = new Map();
    for (const { session, waiting } of stack.questions) {
      const tag = `${session}.${waiting?.since}`; // which also makes one of those from several tabs
      const isNew = !known.has(tag) && room-- > 0;
      open.set(tag, isNew ? notify(tag, session, stack.titleOf(session), waiting?.about ?? "") : known.get(tag));
    }
    closeOthers(open);
  });
}

/** @param {string} tag @param {string} session @param {string} title @param {string} about */
function notify(tag, session, title, about) {
  try {
    const notification = new Notification(visible(`${title} needs you`), { tag, body: visible(about) });
    notification.addEventListener("click", () => {
      location.hash = addressOf(`sessions/${session}`);
      focus();
    });
    return notification;
  } catch {
    return null; // a phone's browser lets only a service worker notify
  }
}
