// Adding a routine. The server checks it, and its file takes whatever this form lacks.

import { addressOf } from "../lib/address.js";
import { newKey, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { load, save } from "../lib/storage.js";
import { offer, page, select, Trouble } from "../lib/widgets.js";
import { choiceFields } from "./choices.js";

const TRIGGERS = { cron: "On a cron line", every: "At an interval", at: "Once", webhook: "For a webhook" };
/** @type {Record<string, string>} */
const EXAMPLES = { cron: "30 2 * * *, or @daily", every: "90s, 15m, 2h or 1d", at: "tomorrow 09:00, or in 2h" };

/** @param {string} label @param {Child} control */
const field = (label, control) => h("label", h("span", label), control);

export function routineFormView() {
  const trouble = new Trouble();
  const name = h("input", { required: true, autocapitalize: "off", placeholder: "nightly-deps" });
  const prompt = h("textarea", { required: true, rows: 4 });
  const trigger = select("Runs", TRIGGERS, "cron");
  const when = h("input", { autocapitalize: "off" });
  const zone = h("input", { value: new Intl.DateTimeFormat().resolvedOptions().timeZone });
  const until = h("input", { autocapitalize: "off", placeholder: "make test" });
  const dollars = h("input", { type: "number", min: 0, step: "any", placeholder: "No limit" });
  const notify = select("Reports to", { "": "No channel" });
  const allowAll = h("input", { type: "checkbox" });
  const { workspace, model, datalist, choices } = choiceFields({ workspace: "", model: "" });
  choices.then((found) =>
    offer(notify, Object.fromEntries(["", ...(found?.channels ?? [])].map((one) => [one, one || "No channel"]))),
  );

  const [whenField, zoneField] = [field("When", when), field("Time zone", zone)];
  const fitTrigger = () => {
    when.required = trigger.value !== "webhook";
    when.placeholder = EXAMPLES[trigger.value] ?? "";
    whenField.hidden = !when.required;
    zoneField.hidden = !["cron", "at"].includes(trigger.value);
  };
  trigger.addEventListener("input", fitTrigger);
  fitTrigger();

  const form = h(
    "form.card.form",
    field("Name", name),
    field("Runs", trigger),
    whenField,
    zoneField,
    h("label.wide", h("span", "Prompt"), prompt),
    field("Workspace", [workspace, datalist]),
    field("Model", model),
    field("Done when this command succeeds", until),
    field("Dollars that a run may use", dollars),
    field("Reports to", notify),
    h("label.wide.check", allowAll, "Allow in advance the calls that the approval mode would ask about"),
    h(".wide", trouble.node, h("button.primary", "Add the routine")),
  );
  let key = newKey(); // the same form has the same key, so sending it twice adds one routine
  prompt.value = load(sessionStorage, "routine", "");
  form.addEventListener("input", () => {
    key = newKey();
    save(sessionStorage, "routine", prompt.value);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const routine = {
      name: name.value.trim(),
      prompt: prompt.value,
      [trigger.value]: when.required ? when.value.trim() : true,
      tz: zoneField.hidden ? "" : zone.value.trim(),
      workspace: workspace.value.trim(),
      model: model.value,
      until: until.value.trim(),
      max_usd: dollars.valueAsNumber || null,
      notify: notify.value ? [notify.value] : [],
      allow_all: allowAll.checked,
    };
    trouble.attempt(async () => {
      const added = await post("/routines", {}, routine, key);
      save(sessionStorage, "routine", "");
      if (form.isConnected) location.hash = addressOf(`routines/${added.name}`);
    });
  });
  requestAnimationFrame(() => name.focus());
  return page("Add a routine", h("a.button", { href: addressOf("routines") }, "Cancel"), form);
}
