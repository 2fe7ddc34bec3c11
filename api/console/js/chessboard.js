// One building's flats: a block for each section, with a row for each floor. It is one stop for the
// Tab key, and the arrows move within it.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { area, brief, byName, count, day, joined, money, rooms, words } from "./format.js";
import { pager } from "./parts.js";
import { adjust, redraw } from "./route.js";

/** @import { Flat, Project } from "./answers.js" */
/** @typedef {{name: string | null, floors: {floor: number | null, flats: Flat[]}[]}} Section */

const STATUSES = ["Free", "Reserved", "Booked", "Sold", "Hidden"];

/** The flat that Tab comes back to. */
let cursor = "";

/** Upper floors first. Flats with no section, or no floor, come last. @param {Flat[]} flats @returns {Section[]} */
function arrange(flats) {
  const height = (/** @type {Flat} */ flat) => flat.floor ?? Number.MIN_SAFE_INTEGER;
  const sorted = flats.toSorted(
    (a, b) => Number(!a.section) - Number(!b.section) || byName(a.section ?? "", b.section ?? "") || height(b) - height(a) || byName(a.number ?? "", b.number ?? ""),
  );
  /** @type {Section[]} */
  const sections = [];
  for (const flat of sorted) {
    let section = sections.at(-1);
    if (section?.name !== (flat.section || null)) sections.push((section = { name: flat.section || null, floors: [] }));
    let row = section.floors.at(-1);
    if (row?.floor !== flat.floor) section.floors.push((row = { floor: flat.floor, flats: [] }));
    row.flats.push(flat);
  }
  return sections;
}

/** Where a key leads from the cursor. @param {Section[]} sections @param {string} key */
function neighbour(sections, key) {
  const isHere = (/** @type {Flat} */ flat) => flat.id === cursor;
  const sectionAt = sections.findIndex(({ floors }) => floors.some(({ flats }) => flats.some(isHere)));
  const floors = sections[sectionAt]?.floors ?? [];
  const floorAt = floors.findIndex(({ flats }) => flats.some(isHere));
  const { floor, flats = [] } = floors[floorAt] ?? {};
  const at = flats.findIndex(isHere);
  const upOrDown = (/** @type {number} */ step) => floors[floorAt + step]?.flats[at] ?? floors[floorAt + step]?.flats.at(-1);
  const across = (/** @type {number} */ step) => {
    const rows = sections[sectionAt + step]?.floors;
    return flats[at + step] ?? (rows?.find((row) => row.floor === floor) ?? rows?.[0])?.flats.at(step > 0 ? 0 : -1);
  };
  return { ArrowUp: upOrDown(-1), ArrowDown: upOrDown(1), ArrowLeft: across(-1), ArrowRight: across(1), Home: flats[0], End: flats.at(-1) }[key];
}

/** @param {Flat} flat @param {string | null} currency */
function cell({ id, number, floor, rooms: size, status, price, area: squareMetres }, currency) {
  const label = joined(
    `Flat ${number ?? "with no number"}`, status, floor !== null && `floor ${floor}`, rooms(size), squareMetres && area(squareMetres), price && money(price, currency),
  );
  return html`<button id=${`flat-${id}`} role="gridcell" class=${`flat ${status.toLowerCase()}`} tabindex=${id === cursor ? 0 : -1}
    title=${label} aria-label=${label} @focus=${() => (cursor = id)} @click=${() => adjust({ flat: (cursor = id) })}
    ><b>${number ?? "?"}${size === null ? nothing : html`<i>${size ? `${size}r` : "st"}</i>`}</b>${status === "Free" && price ? brief(price) : status}</button>`;
}

/** @param {Project} project @param {string | undefined} askedId The building that may still be loading. */
export function chessboard({ buildings, buildingId, flats, page, pages, currency }, askedId) {
  const sections = arrange(flats);
  if (!flats.some(({ id }) => id === cursor)) cursor = sections[0]?.floors[0]?.flats[0]?.id ?? "";
  const building = buildings.find(({ id }) => id === buildingId);
  const chosenId = buildings.some(({ id }) => id === askedId) ? askedId : buildingId;
  /** @param {KeyboardEvent} event */
  const move = (event) => {
    if (!/^(Arrow|Home|End)/.test(event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    document.getElementById(`flat-${neighbour(sections, event.key)?.id}`)?.focus();
    redraw();
  };
  /** @param {Section} section */
  const block = ({ name, floors }) => {
    const title = name === null ? "No section" : `Section ${name}`;
    return html`<div class="section">
      <div role="grid" aria-label=${title}>
        ${floors.map((row) => html`<div role="row">
          <span role="rowheader" title=${row.floor === null ? "No floor given" : `Floor ${row.floor}`}>${row.floor ?? "n/a"}</span>
          <div role="none">${row.flats.map((flat) => cell(flat, currency))}</div>
        </div>`)}
      </div>
      <h3>${title}</h3>
    </div>`;
  };
  const picker = html`<select id="building" aria-label="Building"
    @change=${(/** @type {{target: HTMLSelectElement}} */ { target }) => adjust({ buildingId: target.value, page: null })}>
    ${buildings.map(({ id, name, free, total }) => html`<option value=${id} .selected=${id === chosenId}>${name} (${count(free)} of ${count(total)} free)</option>`)}
  </select>`;
  const legend = STATUSES.map(
    (status) => html`<li><i class=${`flat ${status.toLowerCase()}`}></i>${status} <b>${count(flats.filter((flat) => flat.status === status).length)}</b></li>`,
  );
  return html`<section class="card" aria-label="Chessboard">
    <div class="toolbar">
      <h2>Chessboard</h2>
      ${building ? picker : nothing}
      <span class="note">${building && joined(words(building.constructionStatus), building.completionDate && `completion ${day(building.completionDate)}`)}</span>
      ${flats.length ? html`<ul class="legend" aria-label="Flats shown, by status">${legend}</ul>` : nothing}
    </div>
    ${flats.length
      ? html`<div class="board" @keydown=${move}>${sections.map(block)}</div>
          <p class="note">Each flat shows its number, its rooms (st is a studio), and its price if it is free. Choose one for its history; arrow keys move.</p>`
      : html`<p class="empty">${building ? "This building has no flats yet." : "This project has no buildings yet."}</p>`}
    ${pager(page ?? 1, pages ?? 1)}
  </section>`;
}
