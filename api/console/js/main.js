// Draws the page that the address names, and again whenever the address or an answer changes.
// lit-html touches only what differs, so scrolling and typed text stay as they are.

import { html, render } from "../vendor/lit-html/lit-html.js";
import { watching } from "./feeds.js";
import { LEVELS, market } from "./market.js";
import { operations } from "./operations.js";
import { project } from "./project.js";
import { route } from "./route.js";
import { refusal, takeTokenFromAddress } from "./session.js";
import { shell, signInForm } from "./shell.js";

let isLoaded = false;

function view() {
  const { page, id, parameters } = route();
  const level = LEVELS.find(({ name }) => name === page);
  if (refusal) return signInForm();
  if (level) return market(level, parameters);
  if (page === "project") return project(id, parameters);
  if (page === "operations") return operations(parameters);
  return html`<h1>No such page</h1><p><a href="#/">Go to the market</a></p>`;
}

function draw() {
  const focusedId = document.activeElement?.id;
  const { content, watched } = watching(view);
  render(shell(route().page, content, watched), document.body);
  // Elements are reused by position, so a row that has moved takes its focus along by id.
  if (focusedId && document.activeElement?.id !== focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
  document.querySelector(/** @type {"dialog"} */ ("dialog:not([open])"))?.showModal();
  if (refusal && !focusedId) document.getElementById("token")?.focus();
  document.title = `${document.querySelector("h1")?.textContent ?? "Console"} · talent-sync`;
  if (!isLoaded && watched.length && watched.every(({ data }) => data)) {
    isLoaded = true;
    // For the benchmark. Answers are drawn as a frame begins, so this runs once it is painted.
    setTimeout(() => performance.mark("loaded"));
  }
}

addEventListener("redraw", draw);
addEventListener("hashchange", () => {
  takeTokenFromAddress();
  draw();
  // As after any link, the keyboard and the screen start from the top of the new page.
  if (!document.activeElement?.closest(".tabs, dialog, form")) document.querySelector("main")?.focus({ preventScroll: true });
  scrollTo(0, 0);
});
takeTokenFromAddress();
draw();
