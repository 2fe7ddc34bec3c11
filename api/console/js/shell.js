// What surrounds every page: the way to the others, how fresh the data is, and signing in.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { ago, clock, joined } from "./format.js";
import { redraw } from "./route.js";
import { refusal, signIn, signOut, token } from "./session.js";

/** @import { Feed } from "./feeds.js" */

/** @param {Feed | undefined} feed */
function freshness(feed) {
  if (!feed?.data) return nothing;
  const { readAt, committedAt, newestEventAt, caughtUp, running } = feed.data.freshness;
  const [style, state] = feed.error ? ["bad", "Not updating"] : !running ? ["bad", "Job stopped"] : caughtUp ? ["good", "Up to date"] : ["slow", "Behind Talent"];
  const ages = joined(committedAt && `commit ${ago(committedAt, readAt)}`, newestEventAt && `event ${ago(newestEventAt, readAt)}`);
  return html`<p class="freshness">
    <strong class=${style} role="status">${state}</strong> <span>${feed.error ? `as of ${clock(readAt)}` : (ages && `last ${ages}`) || "nothing committed yet"}</span>
  </p>`;
}

/** @param {string} page @param {unknown} content @param {Feed[]} feeds The page's own comes first. */
export function shell(page, content, feeds) {
  const [feed] = feeds;
  const leave = () => {
    signOut();
    redraw();
  };
  const failed = feeds.find(({ data, error }) => data && error);
  return html`<header>
      <a class="brand" href="#/"><img src=${import.meta.resolve("../icon.svg")} alt="" width="22" height="22">talent-sync</a>
      <nav aria-label="Pages of the console" ?hidden=${Boolean(refusal)}>
        <a href="#/" aria-current=${page === "operations" ? nothing : "true"}>Market</a>
        <a href="#/operations" aria-current=${page === "operations" ? "true" : nothing}>Operations</a>
      </nav>
      ${freshness(feed)} ${token() ? html`<button id="sign-out" @click=${leave}>Sign out</button>` : nothing}
    </header>
    <main tabindex="-1" aria-busy=${feeds.some(({ isLoading }) => isLoading)}>
      ${failed?.data
        ? html`<p class="banner" role="alert">${failed.error?.detail} These figures are from ${clock(failed.data.freshness.readAt)}. Trying again…</p>`
        : nothing}
      ${content}
    </main>`;
}

export function signInForm() {
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const submit = (event) => {
    event.preventDefault();
    signIn(String(new FormData(event.target).get("token")));
    redraw();
  };
  return html`<form class="card sign-in" @submit=${submit}>
    <h1>Sign in</h1>
    ${refusal?.title ? html`<p class="banner" role="alert"><strong>${refusal.title}.</strong> ${refusal.detail}</p>` : nothing}
    <label for="token">Access token</label>
    <input id="token" name="token" type="password" autocomplete="off" required>
    <p class="note">A JWT from your platform's issuer, with the permission <code>chessboard.console.read</code>. It stays in this tab only.</p>
    <button class="primary">Sign in</button>
  </form>`;
}
