// What stands above a session's transcript.

import { addressOf } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { cost, dotted, isUsed, tokens } from "../lib/format.js";
import { badge, sessionLink } from "../lib/widgets.js";

/** @param {string} value @param {string} name */
const figure = (value, name) => h("span.figure", h("b", value), name);

/** @param {api.Session} session @param {State} state @param {api.Meter | undefined} meter */
export function drawHead({ id, title, chat, parent, workspace, usage }, state, meter) {
  const helps = parent && ["helps ", sessionLink(parent, parent)];
  return [
    h(
      ".about",
      h(".title", h("h1", { title }, title || "New session"), badge(...state)),
      h("small", dotted([h("code", id), chat && `chat ${chat}`, meter?.model, helps])),
      h("small.workspace", { title: workspace }, h("code", workspace)),
    ),
    h(
      ".figures",
      meter && meter.window > 0 && figure(`${Math.round((100 * meter.fill) / meter.window)}%`, "context"),
      isUsed(usage) && [figure(tokens(usage), "tokens"), figure(cost(usage), "cost")],
      !parent && h("a.button", { href: addressOf(`sessions/${id}`, { changes: 1 }) }, "Changes"),
      h("a.button", { href: addressOf("logs", { session: id }) }, "Logs"),
    ),
  ];
}
