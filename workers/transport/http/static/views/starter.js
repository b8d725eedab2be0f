// Beginning a session, from the foot of a page.

import { addressOf } from "../lib/address.js";
import { newKey } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { load, save } from "../lib/storage.js";
import { Trouble } from "../lib/widgets.js";
import { Composer } from "../session/composer.js";
import { choiceFields } from "./choices.js";

/** @param {Visit} visit @param {HTMLElement} page */
export function withStarter(visit, page) {
  const { outbox, signal } = visit;
  const { workspace, model, datalist } = choiceFields(load(sessionStorage, "choices", { workspace: "", model: "" }));
  const chosen = () => ({ workspace: workspace.value.trim(), model: model.value });
  const choices = h(".choices", h("label", "Workspace", workspace), h("label", "Model", model), datalist);
  choices.addEventListener("input", () => save(sessionStorage, "choices", chosen()));
  const composer = new Composer(visit, new Trouble(), {
    session: "",
    placeholder: "Begin a session…",
    send: (words) => {
      const begun = outbox.messages.find(({ create, trouble }) => create && !trouble); // which this one follows up
      outbox.add({ ...words, session: "", create: begun?.create ?? { key: newKey(), ...chosen() } });
    },
    choices,
  });
  /** @param {Event} event */
  const open = (event) => {
    const { detail: id } = /** @type {CustomEvent<string>} */ (event);
    composer.handOver(id);
    location.hash = addressOf(`sessions/${id}`);
  };
  outbox.addEventListener("created", open, { signal });
  return h(".with-dock", page, h(".dock", h(".column", composer.node)));
}
