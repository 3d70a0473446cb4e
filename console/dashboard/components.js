// The table of a topology's components, and a closer look at the selected one.

/** @import { Component, Load, Status } from "./types.js" */
/** @import { JobName } from "./api.js" */
/** @import { Column } from "./table.js" */
import { explain, lines, pathOf } from "./api.js";
import { html, show, svg } from "./dom.js";
import { amount, percent, rate, span } from "./format.js";
import { gauge, heat } from "./parts.js";
import { Table, figures } from "./table.js";

const SAMPLES = 5;
const SAMPLING_MS = 5000;
const MAX_TASK_BARS = 256;

/** @typedef {Component & { name: string, isSelected: boolean }} Row */

/**
 * A bar for each task: as tall as its rate, and coloured by its capacity.
 * @param {Component} component
 */
function taskBars({ task_loads, inputs }) {
  const work = (/** @type {Load} */ load) => (inputs.length > 0 ? load.acked + load.failed : load.emitted);
  const tasks = [...task_loads.entries()].toSorted(([, a], [, b]) => work(b) - work(a))
    .slice(0, MAX_TASK_BARS).toSorted(([a], [b]) => a - b);
  const most = Math.max(...tasks.map(([, load]) => work(load)));
  const step = 100 / Math.max(tasks.length, 8);
  return most > 0 && svg("svg", { class: "tasks", role: "img", "aria-label": `The busiest task handles ${rate(most)}` },
    tasks.map(([index, load], place) => {
      const height = Math.max(2, 100 * work(load) / most);
      const box = { x: `${place * step}%`, width: `${step * 0.8}%`, y: `${100 - height}%`, height: `${height}%` };
      return svg("rect", { class: heat(load.capacity), ...box },
        svg("title", {}, `task ${index}: ${rate(work(load))}, capacity ${percent(load.capacity)}`));
    }));
}

/**
 * @param {string} title
 * @param {string[][]} pairs
 */
function facts(title, pairs) {
  return pairs.length > 0 && [
    html("h4", {}, title),
    html("dl", {}, pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])),
  ];
}

export class Components {
  #detail = html("aside");
  /** What the last sampling of each component gave. @type {Map<string, string>} */
  #samples = new Map();
  #table;
  #job;
  #signal;

  /**
   * @param {JobName} job
   * @param {AbortSignal} signal
   * @param {(name: string) => void} onSelect
   */
  constructor(job, signal, onSelect) {
    this.#job = job;
    this.#signal = signal;
    const chooser = (/** @type {Row} */ { name, isSelected }) =>
      html("button", { class: "plain link", onclick: () => onSelect(name), "aria-pressed": String(isSelected), title: name }, name);
    /** @type {Column<Row>[]} */
    const columns = [
      { title: "Component", value: (row) => row.name, cell: chooser },
      figures("Tasks", (row) => row.tasks, amount),
      figures("Emitted", (row) => row.load.emitted, rate),
      figures("Acked", (row) => row.load.acked, rate),
      figures("Failed", (row) => row.load.failed, rate),
      { title: "Capacity", value: (row) => row.load.capacity, cell: (row) => gauge(row.load.capacity), kind: "number" },
      figures("Blocked", (row) => row.load.blocked, percent),
      figures("Skew", (row) => row.skew, amount),
      figures("p99", (row) => row.latency?.p99, span),
      figures("Lag", (row) => row.lag, amount),
    ];
    this.#table = new Table(columns, "");
    this.root = html("div", { class: "split" }, this.#table.root, this.#detail);
  }

  /**
   * @param {Status} status
   * @param {string} selected
   */
  show(status, selected) {
    this.#table.show(Object.entries(status.components).map(([name, it]) => ({ ...it, name, isSelected: name === selected })));
    const component = status.components[selected];
    const { emitted, acked, failed, inputs, metrics } = component;
    const [bars, samples] = [taskBars(component), this.#samples.get(selected)];
    show(this.#detail,
      html("div", { class: "heading" }, html("h3", {}, selected),
        html("button", { onclick: () => void this.#sample(selected) }, "Sample its output")),
      samples !== undefined && html("pre", {}, samples),
      bars && [html("h4", {}, "Rate of each task"), bars],
      facts("Inputs", inputs.map((it) => [`${it.from} (${it.stream === "default" ? "" : `${it.stream}, `}${it.grouping})`, rate(it.rate)])),
      facts("Totals", Object.entries({ emitted, acked, failed }).map(([name, count]) => [name, count.toLocaleString("en")])),
      facts("Its own metrics", Object.entries(metrics).map(([name, value]) => [name, amount(value)])));
  }

  /** @param {string} component */
  async #sample(component) {
    this.#samples.set(component, "Sampling…");
    const signal = AbortSignal.any([this.#signal, AbortSignal.timeout(SAMPLING_MS)]);
    const found = [];
    try {
      for await (const some of lines(pathOf(this.#job, "/tap", { component, count: String(SAMPLES) }), signal)) found.push(...some);
    } catch (error) {
      if (!signal.aborted) found.push(explain(error));
    }
    this.#samples.set(component, found.join("\n") || "It emitted nothing.");
  }
}
