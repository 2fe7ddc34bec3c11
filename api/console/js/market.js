// Market: regions, cities, developers or projects, each row leading one level down.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { columnsOf, exported, order, shown } from "./columns.js";
import { download, textCell } from "./csv.js";
import { watch } from "./feeds.js";
import { count, counted, folded, joined, percent } from "./format.js";
import { heading, loaded, pager, tiles, trail } from "./parts.js";
import { adjust, link, withQuery } from "./route.js";

/** @import { Market, MarketRow } from "./answers.js" */
/** @import { Column } from "./columns.js" */
/** @import { Feed } from "./feeds.js" */
/** @typedef {Record<string, string | undefined>} View */
/** @typedef {{name: string, title: string, one: string, below: (id: string, view: View) => string}} Level */

const PAGE_ROWS = 50;

/** @type {Level[]} */
export const LEVELS = [
  { name: "regions", title: "Regions", one: "Region", below: (regionId) => link("cities", { regionId }) },
  { name: "cities", title: "Cities", one: "City", below: (cityId) => link("developers", { cityId }) },
  { name: "developers", title: "Developers", one: "Developer", below: (developerId, { cityId }) => link("projects", { cityId, developerId }) },
  { name: "projects", title: "Projects", one: "Project", below: (id) => link(`project/${id}`) },
];

/** @param {Level} level @param {View} view */
export function market(level, view) {
  const { regionId, cityId, developerId, noRegion, search = "" } = view;
  /** @type {Feed<Market>} */
  const feed = watch(withQuery("market", { level: level.name, regionId, cityId, developerId, noRegion }));
  const above = feed.data ? trail({ ...feed.data, cityId, developerId }) : [];
  if (noRegion) above.push({ name: "Projects in no region", href: "" });
  const title = above.pop()?.name ?? "Market";

  const columns = columnsOf(level.name);
  const sort = view.sort ?? "-total";
  const sorted = columns.find(({ key }) => key === sort.replace("-", ""));
  const terms = folded(search).split(/\s+/);
  const rows = (feed.data?.rows ?? []).filter((row) => {
    const text = search && folded(joined(row.name, row.region, row.city, row.developer));
    return row.id === search.trim().toLowerCase() || terms.every((term) => text.includes(term));
  });
  if (sorted) rows.sort(order(sorted, sort.startsWith("-")));
  const save = () => {
    const lines = rows.map((row) => columns.map((column) => exported(column, row)));
    download(`${level.name}-${feed.data?.freshness.readAt.slice(0, 10)}.csv`, [columns.map(({ label }) => textCell(label)), ...lines]);
  };
  const tab = ({ name, title: label } = level) =>
    html`<a id=${`level-${name}`} href=${link(name, { search })} aria-current=${name === level.name ? "page" : nothing}>${label}</a>`;

  return html`${heading(title, above)} ${totals(feed.data && rows)}
    <section class="card flush" aria-label=${level.title}>
      <div class="toolbar">
        <nav class="tabs" aria-label="Whole market by">${LEVELS.map(tab)}</nav>
        <input id="search" type="search" maxlength="200" placeholder=${`Search ${level.name}`} aria-label=${`Search ${level.name}`}
          .value=${search} @input=${(/** @type {{target: HTMLInputElement}} */ { target }) => adjust({ search: target.value, page: null })}>
        <button id="export" ?disabled=${!rows.length} @click=${save}>Export CSV</button>
      </div>
      ${loaded(feed, (data) => html`${rows.length ? list(level, view, sort, rows) : empty(level, search, above.length > 0)} ${notes(level, data)}`)}
    </section>`;
}

/** Counts add up across currencies; money would not. @param {MarketRow[] | undefined} rows */
function totals(rows) {
  const sum = (/** @type {"total" | "free" | "reserved" | "booked" | "sold" | "hidden"} */ key) => rows?.reduce((all, row) => all + row[key], 0);
  const [total = 0, sold = 0, hidden = 0] = [sum("total"), sum("sold"), sum("hidden")];
  return tiles([
    ["Flats in this list", count(sum("total")), `${count(sum("hidden"))} hidden`],
    ["Free", count(sum("free"))],
    ["Reserved", count(sum("reserved")), `${count(sum("booked"))} more booked`],
    ["Sold", count(sum("sold")), `${percent(total > hidden ? sold / (total - hidden) : null)} sell-through`],
  ]);
}

/** @param {Level} level @param {View} view @param {string} sort @param {MarketRow[]} rows */
function list(level, view, sort, rows) {
  const columns = columnsOf(level.name).filter(({ key, isOnlyExported }) => !isOnlyExported && key !== "name");
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.min(Math.max(parseInt(view.page ?? "") || 1, 1), pages);
  /** @param {Column} column */
  const head = ({ key, label, format }) => {
    const direction = { [key]: "ascending", [`-${key}`]: "descending" }[sort];
    const next = direction === "ascending" || (!direction && format) ? `-${key}` : key;
    return html`<th scope="col" class=${key === "name" ? "text" : nothing} aria-sort=${direction ?? nothing}>
      <button id=${`sort-${key}`} @click=${() => adjust({ sort: next, page: null })}>${label}</button>
    </th>`;
  };
  /** @param {MarketRow} row */
  const bar = (row) => html`<span class="share"><i .style=${`flex-grow: ${row.sellThrough ?? 0}`}></i></span>`;
  /** @param {MarketRow} row */
  const line = (row) =>
    html`<tr>
      <th scope="row" class="text">
        <a id=${`row-${row.id}-${row.currency}`} href=${level.below(row.id, view)}>${row.name || `${level.one} ${row.id}`}</a>
        <span class="note">${joined(row.region, row.city, row.developer)}</span>
      </th>
      ${columns.map((column) => html`<td>${column.key === "sellThrough" ? bar(row) : nothing}${shown(column, row)}</td>`)}
    </tr>`;
  return html`<div class="scrolls">
      <table class="market">
        <thead><tr>${head({ key: "name", label: level.one })} ${columns.map(head)}</tr></thead>
        <tbody>${rows.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS).map(line)}</tbody>
      </table>
    </div>
    ${pager(page, pages)}`;
}

/** @param {Level} level @param {string} search @param {boolean} isFiltered */
function empty(level, search, isFiltered) {
  if (!search) return html`<p class="empty">No ${level.name} with flats yet. They appear here as Talent's events arrive.</p>`;
  const wider = isFiltered || level.name !== "projects" ? html`<a href=${link("projects", { search })}>Search all projects</a>` : nothing;
  return html`<p class="empty">No ${level.name} here match “${search}”. ${wider}</p>`;
}

/** @param {Level} level @param {Market} data */
function notes(level, { rows, maxRows, projectsWithoutRegion }) {
  const unplaced = html`Not counted here:
    <a href=${link("projects", { noRegion: "true" })}>${counted(projectsWithoutRegion, "project")} in no region</a>.`;
  return html`<p class="note">
    ${rows.length >= maxRows ? html`<strong>Only the largest ${count(maxRows)} are listed, searched and exported.</strong>` : nothing}
    ${level.name === "regions" && projectsWithoutRegion ? unplaced : nothing}
    ${rows.length ? "Prices are of free flats. Each currency has its own row." : nothing}
  </p>`;
}
