// The fields in which a new session or routine names its workspace and its model.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { offer, select } from "../lib/widgets.js";

/** They offer what the settings allow, once `choices` has come. @param {{workspace: string, model: string}} chosen */
export function choiceFields(chosen) {
  const workspace = h("input", {
    "aria-label": "Workspace",
    list: "workspaces",
    value: chosen.workspace,
    spellcheck: "false",
  });
  const model = select("Model", { "": "The default" }, chosen.model);
  const datalist = h("datalist", { id: "workspaces" });
  const choices = get("/choices", {}).catch(() => null); // the fields still work, and the frame tells why
  choices.then((found) => {
    if (!found) return;
    const usual = found.workspace || "A new, empty folder";
    workspace.disabled = !found.workspaces.length;
    if (workspace.disabled) workspace.value = "";
    workspace.placeholder = workspace.disabled ? `${usual}. To choose, set http.workspace_roots` : usual;
    fill(
      datalist,
      found.workspaces.map((value) => h("option", { value })),
    );
    const labels = Object.entries(found.models).map(([table, name]) => [
      table,
      table ? `${table}: ${name}` : name || "The default",
    ]);
    offer(model, Object.fromEntries(labels));
  });
  return { workspace, model, datalist, choices };
}
