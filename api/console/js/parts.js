// Pieces that several pages have.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { count } from "./format.js";
import { adjust, link } from "./route.js";

/** @import { Answer, Places } from "./answers.js" */
/** @import { Feed } from "./feeds.js" */

/**
 * `view` of a feed's data, or why there is none yet.
 * @template {Answer} T
 * @param {Feed<T>} feed @param {(data: T) => unknown} view
 */
export function loaded({ data, error }, view) {
  if (data) return view(data);
  if (!error) return html`<p class="empty loading" role="status">Loading…</p>`;
  const isFinal = error.status === 400 || error.status === 404;
  return html`<p class="empty" role="alert">
    <strong>${isFinal ? "Nothing is at this address." : "Cannot load this."}</strong> ${error.detail}
    ${isFinal ? html`<a href="#/">Go to the market</a>` : "Trying again…"}
  </p>`;
}

/** @param {[label: string, value: string, note?: string][]} figures */
export const tiles = (figures) =>
  html`<dl class="tiles">
    ${figures.map(([label, value, note]) => html`<div><dt>${label}</dt><dd>${value}</dd><dd class="note">${note}</dd></div>`)}
  </dl>`;

/** @param {string} title @param {unknown} content @param {unknown} [note] */
export const card = (title, content, note) =>
  html`<section class="card" aria-label=${title}>
    <h2>${title}</h2>
    ${note ? html`<p class="note">${note}</p>` : nothing} ${content}
  </section>`;

/**
 * @template T
 * @param {string} label @param {T[]} rows
 * @param {[heading: string, cell: (row: T) => unknown, style?: "text"][]} columns
 */
export const table = (label, rows, columns) =>
  html`<div class="scrolls" role="region" tabindex="0" aria-label=${label}>
    <table>
      <thead><tr>${columns.map(([heading, , style]) => html`<th scope="col" class=${style ?? nothing}>${heading}</th>`)}</tr></thead>
      <tbody>${rows.map((row) => html`<tr>${columns.map(([, cell, style]) => html`<td class=${style ?? nothing}>${cell(row)}</td>`)}</tr>`)}</tbody>
    </table>
  </div>`;

/** @param {number} page From 1. @param {number} pages */
export function pager(page, pages) {
  if (pages < 2) return nothing;
  const step = (/** @type {string} */ label, /** @type {number} */ to) => {
    const isThere = to >= 1 && to <= pages;
    // A disabled button would drop the keyboard's focus.
    return html`<button aria-disabled=${!isThere} @click=${() => isThere && adjust({ page: to })}>${label}</button>`;
  };
  return html`<nav class="pager" aria-label="Pages">
    ${step("Previous", page - 1)} <span>Page ${count(page)} of ${count(pages)}</span> ${step("Next", page + 1)}
  </nav>`;
}

/** The way down from the whole market. @param {Places & {cityId?: string | null, developerId?: string | null}} places */
export function trail({ regionId, region, cityId, city, developerId, developer }) {
  return [
    { name: "Market", href: link("regions") },
    ...(regionId ? [{ name: region ?? `Region ${regionId}`, href: link("cities", { regionId }) }] : []),
    ...(cityId ? [{ name: city ?? `City ${cityId}`, href: link("developers", { cityId }) }] : []),
    ...(developerId ? [{ name: developer ?? "Unknown developer", href: link("projects", { cityId, developerId }) }] : []),
  ];
}

/** @param {string} title @param {{name: string, href: string}[]} above @param {string} [note] */
export const heading = (title, above, note) =>
  html`<div class="heading">
    ${above.length ? html`<nav aria-label="Breadcrumb">${above.map(({ name, href }) => html`<a href=${href}>${name}</a>`)}</nav>` : nothing}
    <h1>${title}</h1>
    ${note ? html`<p class="note">${note}</p>` : nothing}
  </div>`;
