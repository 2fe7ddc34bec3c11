// Figures as text. Intl formats a decimal string exactly, so money passes through a float only in charts.

/** @import { Decimal, Moment } from "./answers.js" */

export const NONE = "—";

/** @param {Intl.NumberFormatOptions} options */
function numbers(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (/** @type {Decimal | number | null | undefined} */ value) => (value === null || value === undefined ? NONE : format(value));
}

export const count = numbers({ maximumFractionDigits: 0 });
export const amount = numbers({ minimumFractionDigits: 2, trailingZeroDisplay: "stripIfInteger" });
export const exact = numbers({ minimumFractionDigits: 2 });
export const brief = numbers({ notation: "compact", maximumSignificantDigits: 3 });
export const tick = numbers({ notation: "compact", maximumSignificantDigits: 5 });
export const percent = numbers({ style: "percent", minimumFractionDigits: 1 });
export const change = numbers({ style: "percent", minimumFractionDigits: 1, signDisplay: "exceptZero" });

/** @param {Decimal | null} value @param {string | null} currency */
export const money = (value, currency) => (value === null ? NONE : `${amount(value)} ${currency ?? ""}`.trim());

/** @param {Decimal | null} value */
export const area = (value) => (value === null ? NONE : `${amount(value)} m²`);

/** @param {Decimal | null} low @param {Decimal | null} high */
export const range = (low, high, format = brief) => (low === high ? format(low) : `${format(low)} – ${format(high)}`);

/** @param {number} number @param {string} one */
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

/** @param {number | null} number */
export const rooms = (number) => (number === null ? "Rooms not given" : number === 0 ? "Studio" : counted(number, "room"));

/** `UnderConstruction` is "Under construction". @param {string | null} label */
export const words = (label) => label?.replace(/(?<=[a-z])[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`);

/** @param {unknown[]} parts */
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {Intl.DateTimeFormatOptions} options */
function times(options) {
  const { format } = new Intl.DateTimeFormat("en-GB", options);
  return (/** @type {Moment | number} */ when) => (Number.isNaN(+new Date(when)) ? String(when) : format(new Date(when)));
}

export const moment = times({ dateStyle: "medium", timeStyle: "short" });
export const clock = times({ timeStyle: "medium" });
export const day = times({ dateStyle: "medium", timeZone: "UTC" });
export const month = times({ month: "short", year: "numeric", timeZone: "UTC" });

/** @param {number | null} seconds */
export function duration(seconds) {
  if (seconds === null) return NONE;
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Number(Math.max(0, seconds / size).toFixed(seconds < 10 ? 2 - Number(seconds >= 1) : 0))} ${unit}`;
}

/** By the server's clock, as the browser's may be wrong. @param {Moment} then @param {Moment} now */
export function ago(then, now) {
  const seconds = Math.round((Date.parse(now) - Date.parse(then)) / 1000);
  return seconds < 2 ? "just now" : `${duration(seconds)} ago`;
}

/** Russian order, with 2 before 10. */
export const byName = new Intl.Collator("ru", { numeric: true }).compare;

/** As search sees it: any case, any kind of quotes or spaces, and ё for е. @param {string} text */
export const folded = (text) => text.normalize("NFKC").toLowerCase().replaceAll("ё", "е").replace(/[«»"“”„']/g, "");
