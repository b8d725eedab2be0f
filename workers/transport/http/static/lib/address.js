// The part of the address after `#`, which holds all that a reload or the Back button should keep.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

export function currentPlace() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, id = ""] = path.split("/");
  return { path, name, id: /^[\w-]+$/.test(id) ? id : "", query: new URLSearchParams(query.join("?")) };
}

/** With its "?", and without what is empty. @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}` : "";
}

/** @param {string} path @param {Query} query */
export const addressOf = (path, query = {}) => `#/${path}${queryString(query)}`;

/** Without drawing the view again. @param {Query} query */
export const keepInAddress = (query) => history.replaceState(null, "", addressOf(currentPlace().path, query));
