// Keeps the server's answers current. A view names what it needs each time that it is drawn, and
// whatever no view names any more stops being asked for.

import { redraw } from "./route.js";
import { refuse, token } from "./session.js";

/** @import { Answer } from "./answers.js" */

const EVERY_MS = 2000;
const TIMEOUT_MS = 15000;
/** A slow answer is asked for less often, so that one viewer takes a small share of a connection. */
const REST_FACTOR = 5;

/**
 * @template {Answer} [T=Answer]
 * @typedef {object} Feed
 * @property {T} [data] The last answer, which outlasts an error.
 * @property {{status: number, detail: string}} [error]
 * @property {boolean} isLoading Whether nothing has come for the present path.
 * @property {string} path
 * @property {AbortController} stop
 */

/** @type {Map<string, Feed>} */
let feeds = new Map();
/** @type {Map<string, Feed>} */
let unclaimed = new Map();
let frame = 0;

/**
 * While a new `path` of the same `subject` loads, the feed keeps the old one's data.
 * @template {Answer} T
 * @param {string} path
 * @returns {Feed<T>}
 */
export function watch(path, { subject = path, everyMs = EVERY_MS } = {}) {
  let feed = unclaimed.get(subject);
  if (feed?.path === path) {
    unclaimed.delete(subject);
  } else {
    feed = { path, data: feed?.data, isLoading: true, stop: new AbortController() };
    poll(feed, everyMs);
  }
  feeds.set(subject, feed);
  return /** @type {Feed<T>} */ (feed);
}

/** Runs a view, and gives the feeds that it watches. @param {() => unknown} view */
export function watching(view) {
  [unclaimed, feeds] = [feeds, new Map()];
  const content = view();
  unclaimed.forEach((feed) => feed.stop.abort());
  return { content, watched: [...feeds.values()] };
}

/** @param {Feed} feed @param {number} everyMs */
async function poll(feed, everyMs) {
  const { signal } = feed.stop;
  while (!signal.aborted) {
    const started = performance.now();
    const { data, error } = await ask(feed.path, signal);
    if (signal.aborted) return;
    if (error?.status === 401 || error?.status === 403) refuse(error.status, error.detail);
    Object.assign(feed, { data: data ?? feed.data, error, isLoading: false });
    const rest = error ? EVERY_MS : Math.max(everyMs, REST_FACTOR * (performance.now() - started));
    // Answers that come within one frame are drawn together.
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(redraw);
    await new Promise((resolve) => setTimeout(resolve, rest));
    // A hidden tab gets no frames, and so asks nothing.
    await new Promise(requestAnimationFrame);
  }
}

/** @param {string} path @param {AbortSignal} stop @returns {Promise<Pick<Feed, "data" | "error">>} */
async function ask(path, stop) {
  // With no token of ours, a proxy may add one.
  const headers = new Headers(token() ? { Authorization: `Bearer ${token()}` } : {});
  try {
    const signal = AbortSignal.any([stop, AbortSignal.timeout(TIMEOUT_MS)]);
    const response = await fetch(`api/v1/console/${path}`, { headers, signal });
    if (response.ok) return { data: await response.json() };
    const problem = await response.json().catch(() => null);
    return { error: { status: response.status, detail: problem?.detail ?? `The server answered ${response.status}.` } };
  } catch {
    return { error: { status: 0, detail: "The server cannot be reached." } };
  }
}
