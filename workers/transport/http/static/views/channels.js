// How the channels are doing.

import { getOnce, poll, post } from "../lib/api.js";
import { fill, h, relist } from "../lib/dom.js";
import { dotted, moment, plural } from "../lib/format.js";
import { stateOf } from "../lib/states.js";
import { badge, section, Trouble, withCode } from "../lib/widgets.js";

/** It is hidden while there are none. @param {Visit} visit */
export function channelsSection({ signal, stack }) {
  const cards = h(".grid");
  const node = section("Channels", cards);
  /** @type {api.ChannelHealth[]} */
  let channels = [];
  const draw = () => {
    node.hidden = !channels.length;
    const rows = channels.map((channel) => ({ channel, isKnown: !stack.silence }));
    relist(cards, rows, ({ channel, isKnown }) =>
      card(channel, isKnown ? stateOf(channel.state) : ["idle", "unknown"]),
    );
  };
  stack.watch(signal, draw);
  poll(() => getOnce("/channels", {}, signal), {
    everyMs: 3000,
    signal,
    show: (found) => {
      channels = found.channels;
      draw();
    },
  });
  return node;
}

/** @param {api.ChannelHealth} channel @param {State} state */
function card({ name, kind, reason, account, backlog, waiting_since, questions, sent, dropped, strangers }, state) {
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
    h("header", h("h2", name), badge(...state), kind && trouble.button("Test", test, attributes)),
    h("small", dotted([kind, account, ...figures])),
    reason && h("p.ending", withCode(reason)),
    unheard && h("p.ending", "Ignored, since they are not in ", h("code", "allow"), `: ${unheard}`),
    trouble.node,
  );
}
