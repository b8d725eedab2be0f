// How the channels are doing.

import { getOnce, poll, post } from "../lib/api.js";
import { fill, h, relist } from "../lib/dom.js";
import { dotted, moment, plural } from "../lib/format.js";
import { stateOf } from "../lib/states.js";
import { badge, section, Trouble, withCode } from "../lib/widgets.js";

/** It is hidden while there are none. @param {AbortSignal} signal */
export function channelsSection(signal) {
  const cards = h(".grid");
  const node = section("Channels", cards);
  node.hidden = true;
  poll(() => getOnce("/channels", {}, signal), {
    everyMs: 3000,
    signal,
    show: ({ channels }) => {
      node.hidden = !channels.length;
      relist(cards, channels, card);
    },
  });
  return node;
}

/** @param {api.ChannelHealth} channel */
function card({ name, kind, state, reason, account, backlog, waiting_since, questions, sent, dropped, strangers }) {
  const trouble = new Trouble();
  const test = async () => {
    await post("/channels/{name}/test", { name }, {});
    fill(trouble.node, h("small", "A test message was sent."));
  };
  const figures = [
    `${sent} sent`,
    `${backlog} to send${waiting_since ? `, since ${moment(waiting_since)}` : ""}`,
    questions > 0 && plural(questions, "open question"),
    dropped > 0 && `${dropped} given up`,
  ];
  const unheard = strangers.map(({ id, name }) => `${id} (${name})`).join(", ");
  const attributes = { class: "quiet", "aria-label": `Test ${name}` };
  return h(
    "section.card.worker",
    { "aria-label": name },
    h("header", h("h2", name), badge(...stateOf(state)), kind && trouble.button("Test", test, attributes)),
    h("small", dotted([kind, account, ...figures])),
    reason && h("p.ending", withCode(reason)),
    unheard && h("p.ending", "Ignored, since they are not in ", h("code", "allow"), `: ${unheard}`),
    trouble.node,
  );
}
