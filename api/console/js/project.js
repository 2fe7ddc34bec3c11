// Project: its measures, its chessboard, and its prices and sales over time.

import { html, nothing } from "../vendor/lit-html/lit-html.js";
import { chart } from "./chart.js";
import { chessboard } from "./chessboard.js";
import { watch } from "./feeds.js";
import { flatDialog } from "./flat.js";
import { amount, area, count, day, exact, joined, money, month, percent, range, rooms, words } from "./format.js";
import { card, heading, loaded, table, tiles, trail } from "./parts.js";
import { withQuery } from "./route.js";

/** @import { MonthlySales, Prices, Project } from "./answers.js" */
/** @import { Feed } from "./feeds.js" */

const PRICES_EVERY_MS = 30000;
const CHARTED_MONTHS = 60;

/** @param {string} id @param {Record<string, string | undefined>} view */
export function project(id, { buildingId, page, flat }) {
  const path = `projects/${encodeURIComponent(id)}`;
  /** @type {Feed<Project>} */
  const feed = watch(withQuery(path, { buildingId, page }), { subject: path });
  /** @type {Feed<Prices>} */
  const prices = watch(`${path}/prices`, { everyMs: PRICES_EVERY_MS });
  const dialog = flatDialog(flat);
  return loaded(feed, (data) => {
    const perM2 = `${data.currency ?? "no currency"}, of free flats`;
    return html`${heading(data.name, trail(data), joined(data.address, data.class && `${data.class} class`, words(data.constructionStatus)))}
      ${tiles([
        ["Free", count(data.free), `of ${count(data.total)} flats, ${count(data.hidden)} hidden`],
        ["Reserved", count(data.reserved), `${count(data.booked)} more booked`],
        ["Sold", count(data.sold), `${percent(data.sellThrough)} sell-through`],
        ["Average per m²", exact(data.avgPricePerM2), perM2],
        ["Median per m²", exact(data.medianPricePerM2), perM2],
        ["Prices", range(data.minPrice, data.maxPrice), data.minArea ? `${range(data.minArea, data.maxArea, amount)} m²` : ""],
      ])}
      <div class="side-by-side">
        ${card("Price per m²", loaded(prices, priceChart), priceNote(data, prices.data))}
        ${card("Flats sold by month", salesChart(data), "Net of cancellations. Flats that came already sold have no date.")}
      </div>
      ${chessboard(data, buildingId)}
      <div class="side-by-side">${card("Stock by rooms", byRooms(data))} ${card("Sales by month", salesTable(data.sales))}</div>
      ${dialog}`;
  });
}

/** @param {Project} data @param {Prices | undefined} prices */
function priceNote({ currency }, prices) {
  const sample = prices && prices.sampled < prices.total ? ` Estimated from ${count(prices.sampled)} of ${count(prices.total)}.` : "";
  return `Average of unsold flats${currency ? `, in ${currency}` : ""}.${sample}`;
}

/** @param {Prices} prices */
function priceChart({ days, freshness }) {
  /** @type {[number, number | null][]} */
  const points = days.map((point) => [Date.parse(point.day), point.pricePerM2 === null ? null : Number(point.pricePerM2)]);
  points.push([Date.parse(freshness.readAt), points.at(-1)?.[1] ?? null]);
  return chart({ label: "Per m²", shape: "steps", points, when: day, value: exact }, "No flat on sale has had both a price and an area.");
}

/** Every month from the first sale to now, so that one without sales shows as such. @param {Project} data */
function salesChart({ sales, freshness }) {
  const now = new Date(freshness.readAt);
  const months = Array.from({ length: CHARTED_MONTHS }, (_, back) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back)).reverse();
  const inMonth = (/** @type {number} */ ms) => sales.filter((row) => Date.parse(row.month) === ms);
  const first = months.findIndex((ms) => inMonth(ms).length);
  /** @type {[number, number][]} */
  const points = first < 0 ? [] : months.slice(Math.min(first, CHARTED_MONTHS - 6)).map((ms) => [ms, inMonth(ms).reduce((all, row) => all + row.sold, 0)]);
  return chart({ label: "Sold", shape: "months", points, when: month, value: count }, "No sales to chart yet.");
}

/** @param {MonthlySales[]} sales */
function salesTable(sales) {
  if (!sales.length) return html`<p class="empty">No sales yet.</p>`;
  return table("Sales in each month", sales.toReversed(), [
    ["Month", (row) => month(row.month), "text"],
    ["Sold", (row) => html`${count(row.sold)}${row.cancellations ? html` <span class="note">(${row.cancellations} cancelled)</span>` : nothing}`],
    ["Area", (row) => area(row.area)],
    ["Revenue", (row) => money(row.revenue, row.currency)],
  ]);
}

/** @param {Project} data */
function byRooms(data) {
  if (!data.byRooms.length) return html`<p class="empty">No flats yet.</p>`;
  return table("Stock of each size", data.byRooms, [
    ["Rooms", (row) => rooms(row.rooms), "text"],
    ["Flats", (row) => count(row.total)],
    ["Free", (row) => count(row.free)],
    ["Sold", (row) => count(row.sold)],
    ["Average per m²", (row) => exact(row.avgPricePerM2)],
    ["Prices", (row) => range(row.minPrice, row.maxPrice)],
  ]);
}
