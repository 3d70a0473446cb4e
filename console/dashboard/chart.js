// Lines over time. The cluster keeps no history, so a chart starts when its page is opened.

import { html, show, svg } from "./dom.js";
import { clock } from "./format.js";

const SHORTEST_MS = 30_000;
const LONGEST_MS = 600_000;
/** A line is broken where samples are further apart, as when the tab was hidden. */
const GAP_MS = 10_000;
const HEIGHT = 116;
const EDGE = { left: 52, right: 8, top: 8, bottom: 22 };

/**
 * A round number at or above `value`, whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value || 1));
  return magnitude * ([1, 2, 3, 4, 6, 8].find((step) => step * magnitude >= value) ?? 10);
}

export class Chart {
  root = html("section", { class: "card chart" });
  /** @type {{ at: number, values: (number | null | undefined)[] }[]} */
  #samples = [];
  #title;
  #series;
  #write;

  /**
   * @param {string} title
   * @param {[name: string, kind: string][]} series
   * @param {(value: number | null | undefined) => string} write
   */
  constructor(title, series, write) {
    this.#title = title;
    this.#series = series;
    this.#write = write;
    this.root.hidden = true;
  }

  /**
   * It stays hidden until there has been a value to draw.
   * @param {(number | null | undefined)[]} values One for each series.
   */
  add(...values) {
    const now = Date.now();
    this.#samples = [...this.#samples.filter(({ at }) => at > now - LONGEST_MS), { at: now, values }];
    this.root.hidden &&= values.every((value) => typeof value !== "number");
  }

  draw() {
    const latest = this.#samples.at(-1);
    if (this.root.hidden || !latest) return;
    const width = this.root.clientWidth - 32;
    const start = Math.min(this.#samples[0].at, latest.at - SHORTEST_MS);
    const top = ceiling(Math.max(...this.#samples.flatMap(({ values }) => values.map((value) => value ?? 0))));
    const x = (/** @type {number} */ at) => EDGE.left + (width - EDGE.left - EDGE.right) * (at - start) / (latest.at - start);
    const y = (/** @type {number} */ value) => EDGE.top + (HEIGHT - EDGE.top - EDGE.bottom) * (1 - value / top);
    const line = (/** @type {number} */ index) => {
      let before = -Infinity;
      return this.#samples.map(({ at, values: { [index]: value } }) => {
        if (typeof value !== "number") return "";
        const move = at - before > GAP_MS ? "M" : "L";
        before = at;
        return `${move}${x(at).toFixed(1)} ${y(value).toFixed(1)}h0`;
      }).join("");
    };
    const legend = this.#series.map(([name, kind], index) =>
      html("span", { class: kind }, `${name} `, html("strong", {}, this.#write(latest.values[index]))));
    show(this.root,
      html("h2", {}, this.#title),
      html("div", { class: "legend" }, legend),
      svg("svg", { width: "100%", height: HEIGHT, role: "img", "aria-label": `${this.#title} since ${clock(start)}` },
        [0, top / 2, top].map((value) => [
          svg("line", { x1: EDGE.left, x2: width - EDGE.right, y1: y(value), y2: y(value) }),
          svg("text", { x: EDGE.left - 8, y: y(value) + 4, "text-anchor": "end" }, this.#write(value)),
        ]),
        svg("text", { x: EDGE.left, y: HEIGHT - 4 }, clock(start)),
        svg("text", { x: width - EDGE.right, y: HEIGHT - 4, "text-anchor": "end" }, clock(latest.at)),
        this.#series.map(([, kind], index) => svg("path", { class: kind, d: line(index) }))));
  }
}
