// Getting a token: from the link that `perdure web` prints, or from a form.

import { currentPlace, keepInAddress } from "../lib/address.js";
import { Refusal, send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { problem, withCode } from "../lib/widgets.js";

export const logo = () => h("img", { src: "/static/icon.svg", alt: "", width: 26, height: 26 });

/** It is taken out of the address, where it would be seen and shared. */
export function takeOffered() {
  const { token = "", ...rest } = Object.fromEntries(currentPlace().query);
  if (token) keepInAddress(rest);
  return token;
}

/** @param {string} offered */
export async function isRefused(offered) {
  if (!/^[ -~]+$/.test(offered)) return true; // no header could carry it
  return send("/api/choices", {}, offered).then(
    () => false,
    (error) => error instanceof Refusal && error.type === "unauthorized",
  );
}

/** @param {string | undefined} complaint @param {(token: string) => void} signIn */
export function showSignIn(complaint, signIn) {
  const attributes = { type: "password", required: true, autocomplete: "off" };
  const field = h("input", { "aria-label": "Token", placeholder: "Token or link", ...attributes });
  const form = h(
    "form.card.sign-in",
    logo(),
    h("h1", "Perdure"),
    h("p", withCode("Run `perdure web`, and open its link or paste it here.")),
    complaint && problem(complaint),
    field,
    h("button.primary", "Sign in"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const inLink = field.value.match(/[?&](token=[^\s&]+)/);
    signIn(inLink ? (new URLSearchParams(inLink[1]).get("token") ?? "") : field.value.trim());
  });
  fill(document.body, h("main.alone", form));
  field.focus();
}
