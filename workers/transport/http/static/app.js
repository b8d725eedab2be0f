// The console's entry: it shows the frame to whoever is signed in, and the form to anybody else.

import { showFrame } from "./frame/frame.js";
import { isRefused, showSignIn, takeOffered } from "./frame/sign_in.js";
import { connection } from "./lib/api.js";
import { forgetAll, THEME, TOKEN, token } from "./lib/storage.js";

let shown = new AbortController();

/** @param {string} [complaint] */
function start(complaint) {
  shown.abort();
  shown = new AbortController();
  document.title = "Perdure";
  if (token.get()) showFrame(shown.signal, signOut);
  else showSignIn(complaint, signIn);
}

/** A token that is refused, as in an old link, does not replace one that works. @param {string} offered */
async function signIn(offered) {
  if (await isRefused(offered)) return start("That token was refused.");
  token.set(offered);
  start();
}

function signOut() {
  shown.abort();
  forgetAll();
  history.replaceState(null, "", "#/");
  start();
}

function startFromAddress() {
  const offered = takeOffered();
  if (offered && offered !== token.get()) signIn(offered);
  else start();
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
connection.addEventListener("unauthorized", () => {
  localStorage.setItem(TOKEN, ""); // drafts stay, for when a new token has been given
  start("That token was refused.");
});
addEventListener("storage", ({ key, newValue }) => {
  if (key !== TOKEN && key !== null) return;
  if (newValue === null)
    signOut(); // in another tab
  else start();
});
addEventListener("hashchange", () => location.hash.includes("token=") && startFromAddress());
startFromAddress();
