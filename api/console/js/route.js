// All that a page shows is named in the address's fragment, so any view can be bookmarked or sent.

/** @typedef {Record<string, string | number | null | undefined>} Parameters A blank one is left out. */

export function route() {
  const [path = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, id = ""] = path.split("/");
  return { path, page: page || "regions", id, parameters: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** @param {string} path @param {Parameters} parameters */
export function withQuery(path, parameters) {
  const given = Object.entries(parameters).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** @param {string} path @param {Parameters} parameters */
export const link = (path, parameters = {}) => `#/${withQuery(path, parameters)}`;

/** Changes the present view, with no step for the Back button. @param {Parameters} changes */
export function adjust(changes) {
  const { path, parameters } = route();
  history.replaceState(null, "", link(path, { ...parameters, ...changes }));
  redraw();
}

export const redraw = () => dispatchEvent(new Event("redraw"));
