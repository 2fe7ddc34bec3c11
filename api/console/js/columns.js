// The market's columns: how each is shown, sorted and exported.

import { numberCell, textCell } from "./csv.js";
import { NONE, amount, byName, count, exact, percent } from "./format.js";

/** @import { Decimal, MarketRow } from "./answers.js" */

/**
 * @typedef {object} Column
 * @property {keyof MarketRow} key
 * @property {string} label
 * @property {(value: Decimal | number | null) => string} [format] Text has none.
 * @property {boolean} [isMoney]
 * @property {boolean} [isOnlyExported]
 * @property {string} [level] The only level that has it.
 */

/** @type {Column[]} */
const COLUMNS = [
  { key: "id", label: "Id", isOnlyExported: true },
  { key: "name", label: "Name" },
  { key: "region", label: "Region", level: "cities", isOnlyExported: true },
  { key: "city", label: "City", level: "projects", isOnlyExported: true },
  { key: "developer", label: "Developer", level: "projects", isOnlyExported: true },
  { key: "total", label: "Flats", format: count },
  { key: "free", label: "Free", format: count },
  { key: "reserved", label: "Reserved", format: count },
  { key: "booked", label: "Booked", format: count },
  { key: "sold", label: "Sold", format: count },
  { key: "hidden", label: "Hidden", format: count, isOnlyExported: true },
  { key: "sellThrough", label: "Sell-through", format: percent },
  { key: "currency", label: "Currency" },
  { key: "avgPricePerM2", label: "Average per m²", format: exact, isMoney: true },
  { key: "medianPricePerM2", label: "Median per m²", format: exact, isMoney: true, level: "projects" },
  { key: "minPrice", label: "Lowest price", format: amount, isMoney: true },
  { key: "maxPrice", label: "Highest price", format: amount, isMoney: true, isOnlyExported: true },
  { key: "minArea", label: "Smallest area", format: amount, isOnlyExported: true },
  { key: "maxArea", label: "Largest area", format: amount, isOnlyExported: true },
];

/** @param {string} level */
export const columnsOf = (level) => COLUMNS.filter((column) => (column.level ?? level) === level);

/** @param {Column} column @param {MarketRow} row */
export const shown = ({ key, format }, row) => (format ? format(/** @type {Decimal | number | null} */ (row[key])) : (row[key] ?? NONE));

/** @param {Column} column @param {MarketRow} row */
export const exported = ({ key, format }, row) => (format ? numberCell(row[key]) : textCell(String(row[key] ?? "")));

/**
 * Blanks come last either way, and money is ranked within its currency.
 * @param {Column} column @param {boolean} isDescending
 * @returns {(one: MarketRow, other: MarketRow) => number}
 */
export function order({ key, format, isMoney }, isDescending) {
  // All of a column's decimals have the same number of places.
  const units = (/** @type {unknown} */ value) => BigInt(String(value).replace(".", ""));
  return (one, other) => {
    const [a = null, b = null] = [one[key], other[key]];
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    const rising = format ? Number(units(a) - units(b)) : byName(String(a), String(b));
    return (isMoney && byName(one.currency ?? "", other.currency ?? "")) || (isDescending ? -rising : rising);
  };
}
