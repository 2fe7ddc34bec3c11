// CSV that a spreadsheet opens with a double click: in UTF-8 by its mark, and with no formula in it.

/** Where numbers have a decimal comma, as in Russian, spreadsheets expect semicolons between cells. */
const HAS_DECIMAL_COMMA = (1.5).toLocaleString(navigator.language).includes(",");
const SEPARATOR = HAS_DECIMAL_COMMA ? ";" : ",";
/** A spreadsheet that expects another separator may begin a cell after any of them, quotes or not. */
const FORMULA_START = /(^|[,;\t\r\n])(?=[ "]*[=+\-@\t\r＝＋－＠])/g;

/** @param {string | null | undefined} text */
export const textCell = (text) => `"${(text ?? "").replace(FORMULA_START, "$1'").replaceAll('"', '""')}"`;

/** @param {string | number | null | undefined} number */
export const numberCell = (number) => String(number ?? "").replace(".", HAS_DECIMAL_COMMA ? "," : ".");

/** @param {string} name @param {string[][]} rows */
export function download(name, rows) {
  const lines = rows.map((cells) => `${cells.join(SEPARATOR)}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv;charset=utf-8" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
