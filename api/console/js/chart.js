// One series over time, as an element that keeps its canvas from one drawing to the next.

import { html } from "../vendor/lit-html/lit-html.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";
import { NONE, month, tick } from "./format.js";

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {"line" | "steps" | "months"} shape `months` are bars.
 * @property {[number, number | null][]} points Unix milliseconds, rising, and the value then.
 * @property {(ms: number) => string} when
 * @property {(value: number) => string} value
 * @property {(value: number) => string} [axis]
 * @property {number[]} [marks] Round values, rising, for a logarithmic axis, on which bursts do not flatten the rest.
 */

const HEIGHT = 190;
const HALF_MONTH_MS = 16 * 86400e3;
const AXIS = { stroke: "#566378", font: "12px system-ui, sans-serif", grid: { stroke: "#e8ecf2", width: 1 }, ticks: { show: false } };
/** The step from which each format of the time axis applies. */
const TIME_TICKS = [[365 * 86400e3, "{YYYY}"], [28 * 86400e3, "{MMM} {YYYY}"], [86400e3, "{D} {MMM}"], [60e3, "{HH}:{mm}"], [1, "{HH}:{mm}:{ss}"]];

/** 0, and those of `marks` that leave room for each other's labels. @param {number[]} marks @param {number} max */
function spacedOut(marks, max) {
  const kept = [0];
  for (const mark of marks) if (mark <= max && Math.asinh(mark) - Math.asinh(kept.at(-1) ?? 0) > Math.asinh(max) / 9) kept.push(mark);
  return kept;
}

/** Reads the point under the pointer, or else the newest. @param {(value: number) => string} format @returns {uPlot.Series.Value} */
const legend = (format) => (plot, _, series, at) => {
  const value = plot.data?.[series]?.[at ?? plot.data[0].length - 1];
  return typeof value === "number" ? format(value) : NONE;
};

/** @param {Series} series @param {number} width @returns {uPlot.Options} */
function options({ label, shape, when, value, axis = tick, marks }, width) {
  const isBars = shape === "months";
  const paths = { line: uPlot.paths.linear?.(), steps: uPlot.paths.stepped?.({ align: 1 }), months: uPlot.paths.bars?.({ size: [0.7, 48] }) };
  /** @type {uPlot.Scale} */
  const y = marks ? { distr: 4, range: (_, __, max) => [0, marks.find((mark) => mark > max) ?? max] }
    : shape === "steps" ? {} : { range: (_, min, max) => [Math.min(min, 0), Math.max(max * 1.1, 1)] };
  /** @type {uPlot.Axis} */
  const months = {
    splits: (plot) => [...plot.data[0]].filter((_, at, all) => at % Math.ceil((all.length * 90) / plot.width) === 0),
    values: (_, splits) => splits.map(month),
  };
  /** @type {uPlot.Axis} */
  const logarithmic = { splits: (_, __, ___, max) => spacedOut(marks ?? [], max), filter: (_, splits) => splits };
  return {
    width,
    height: HEIGHT,
    ms: 1,
    padding: [10, 30, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: { x: isBars ? { range: (_, min, max) => [min - HALF_MONTH_MS, max + HALF_MONTH_MS] } : {}, y },
    axes: [
      { ...AXIS, size: 28, space: 70, grid: { show: false }, values: TIME_TICKS, ...(isBars && months) },
      { ...AXIS, size: 58, values: (_, splits) => splits.map((at) => (at === null || (isBars && at % 1) ? "" : axis(at))), ...(marks && logarithmic) },
    ],
    series: [
      { label: "When", value: legend(when) },
      {
        label,
        value: legend(value),
        paths: paths[shape],
        stroke: "#2457c5",
        fill: isBars ? "#5b86e0" : "#2457c514",
        width: isBars ? 0 : 2,
        points: isBars || marks ? { show: false } : {},
      },
    ],
  };
}

class TimeChart extends HTMLElement {
  /** @type {Series | undefined} */
  #series;
  /** @type {uPlot | undefined} */
  #plot;
  #resizes = new ResizeObserver(() => this.#draw());

  /** @param {Series} series */
  set series(series) {
    this.#series = series;
    if (this.#plot) this.#draw();
  }

  connectedCallback() {
    this.#resizes.observe(this);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    this.#plot?.destroy();
    this.#plot = undefined;
  }

  #draw() {
    if (!this.#series || !this.clientWidth) return;
    const { points } = this.#series;
    /** @type {uPlot.AlignedData} */
    const data = [points.map(([ms]) => ms), points.map(([, value]) => value)];
    this.#plot ??= new uPlot(options(this.#series, this.clientWidth), data, this);
    if (this.#plot.width !== this.clientWidth) this.#plot.setSize({ width: this.clientWidth, height: HEIGHT });
    this.#plot.setData(data);
  }
}
customElements.define("time-chart", TimeChart);

/** @param {Series} series @param {string} ifEmpty */
export function chart(series, ifEmpty) {
  const known = series.points.flatMap(([ms, value]) => (value === null ? [] : [{ ms, value }]));
  const [first, last] = [known.at(0), known.at(-1)];
  if (!first || !last) return html`<p class="empty">${ifEmpty}</p>`;
  const told = [first, last].map(({ ms, value }) => `${series.value(value)} at ${series.when(ms)}`).join(" to ");
  return html`<time-chart role="img" aria-label=${`${series.label}: from ${told}`} .series=${series}></time-chart>`;
}
