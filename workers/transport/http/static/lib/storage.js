// What the console keeps in the browser. Signing out takes all of it but the theme.

const PREFIX = "perdure.";
export const TOKEN = `${PREFIX}token`;
export const THEME = `${PREFIX}theme`;

export const token = {
  get: () => localStorage.getItem(TOKEN) ?? "",
  /** @param {string} value */
  set: (value) => localStorage.setItem(TOKEN, value),
};

/** @template T @param {Storage} storage @param {string} name @param {T} otherwise @returns {T} */
export function load(storage, name, otherwise) {
  try {
    return JSON.parse(storage.getItem(PREFIX + name) ?? "") ?? otherwise;
  } catch {
    return otherwise;
  }
}

/** Whether it fitted. @param {Storage} storage @param {string} name @param {unknown} value */
export function save(storage, name, value) {
  try {
    storage.setItem(PREFIX + name, JSON.stringify(value));
    return true;
  } catch {
    storage.removeItem(PREFIX + name);
    return false;
  }
}

export function forgetAll() {
  for (const storage of [localStorage, sessionStorage]) {
    for (const name of Object.keys(storage)) if (name.startsWith(PREFIX) && name !== THEME) storage.removeItem(name);
  }
}
