// One flat and its history, in a dialog over its project.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { chart } from "./chart.js";
import { watch } from "./feeds.js";
import { NONE, amount, area, change, count, joined, moment, money, rooms } from "./format.js";
import { loaded, table } from "./parts.js";
import { adjust } from "./route.js";

/** @import { FlatDetails } from "./answers.js" */
/** @import { Feed } from "./feeds.js" */

const SOURCES = { TalentSync: "Talent", Crm: "PIN" };

/** @param {string | undefined} id */
export function flatDialog(id) {
  if (!id) return nothing;
  /** @type {Feed<FlatDetails>} */
  const feed = watch(`flats/${encodeURIComponent(id)}`);
  const close = () => {
    adjust({ flat: null });
    document.getElementById(`flat-${id}`)?.focus();
  };
  // A click on the backdrop has the dialog itself as its target.
  const closeIfOutside = (/** @type {Event} */ event) => event.target === event.currentTarget && close();
  return html`<dialog aria-labelledby="flat-title" @close=${close} @click=${closeIfOutside}>
    <div>
      <div class="toolbar">
        <h2 id="flat-title">Flat ${feed.data?.number}</h2>
        <button id="close" @click=${close}>Close</button>
      </div>
      ${feed.data && feed.error ? html`<p class="banner" role="alert">Not updating. ${feed.error.detail}</p>` : nothing}
      ${loaded(feed, details)}
    </div>
  </dialog>`;
}

/** @param {FlatDetails} flat */
function details(flat) {
  const { currency, price, talentPrice, status } = flat;
  const facts = [
    ["Rooms", rooms(flat.rooms)],
    ["Area", joined(area(flat.area), flat.livingArea && `${area(flat.livingArea)} living`)],
    ["Per m²", money(flat.pricePerM2, currency)],
    ["Windows", flat.views.join(", ") || NONE],
    ["Status set by", SOURCES[flat.statusSource]],
    ...(flat.holdExpiresAt && flat.statusSource === "Crm" ? [["Hold ends", moment(flat.holdExpiresAt)]] : []),
    ...(talentPrice !== price ? [["Talent's price", money(talentPrice, currency)]] : []),
    ["Id", flat.id],
  ];
  return html`<p class="note">${joined(flat.building, flat.section && `section ${flat.section}`, flat.floor !== null && `floor ${flat.floor}`)}</p>
    <p class="price">${price ? money(price, currency) : "No price"} <span class=${`flat badge ${status.toLowerCase()}`}>${status}</span></p>
    <dl class="facts">${facts.map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>
    <h3>Price history</h3>
    ${priceChart(flat)} ${changes(flat)}`;
}

/** @param {FlatDetails} flat */
function priceChart({ prices, freshness }) {
  /** @type {[number, number | null][]} */
  const points = prices.toReversed().map(({ at, price }) => [Date.parse(at), price === null ? null : Number(price)]);
  const [lastAt = 0, last = null] = points.at(-1) ?? [];
  points.push([Math.max(Date.parse(freshness.readAt), lastAt + 1), last]);
  return chart({ label: "Price", shape: "steps", points, when: moment, value: amount }, "This flat has never had a price.");
}

/** @param {FlatDetails} flat */
function changes({ prices, sales, maxChanges }) {
  const rows = [
    ...sales.map((sale) => ({ ...sale, what: sale.units > 0 ? "Sold" : "Sale cancelled" })),
    ...prices.map(({ price, oldPrice, ...rest }) => {
      return { ...rest, price, what: price === null ? "Price removed" : oldPrice === null ? "Priced" : change(Number(price) / Number(oldPrice) - 1) };
    }),
  ].sort((one, other) => Date.parse(other.at) - Date.parse(one.at));
  if (!rows.length) return nothing;
  return html`${table("Changes, newest first", rows, [
    ["When", (row) => moment(row.at), "text"],
    ["Change", (row) => row.what],
    ["Price", (row) => amount(row.price)],
    ["By", (row) => SOURCES[row.source]],
  ])}
  ${prices.length >= maxChanges ? html`<p class="note">Only the last ${count(maxChanges)} prices are shown.</p>` : nothing}`;
}
