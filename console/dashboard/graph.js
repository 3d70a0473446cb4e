// The topology, with a rate on each edge and its bottleneck marked.

/** @import { Component, Input, Status } from "./types.js" */
/** @import { Place } from "./layout.js" */
import { html, show, svg } from "./dom.js";
import { clipped, percent, plural, rate } from "./format.js";
import { BOX, layOut } from "./layout.js";
import { heat } from "./parts.js";

/** Any smaller, and its text could not be read, so it scrolls unless told to fit. */
const LEAST_READABLE_SCALE = 0.85;
const MAX_HEIGHT = 520;
const LABEL = { width: 56, height: 16 };

/** @typedef {Input & { to: string }} Edge */

/** @param {Place[]} route */
function pathOf(route) {
  let [x, y] = [route[0].x + BOX.width, route[0].y];
  let path = `M${x} ${y}`;
  for (const place of route.slice(1)) {
    const isLane = place.name === undefined;
    const [middle, end] = [(x + place.x) / 2, isLane ? place.x : place.x - 7];
    path += `C${middle} ${y} ${middle} ${place.y} ${end} ${place.y}${isLane ? `h${BOX.width}` : ""}`;
    [x, y] = [place.x + BOX.width, place.y];
  }
  return path;
}

/**
 * Among many edges a label is clear only at an end that its edge has to itself.
 * @param {Place[]} route
 */
function labelPlace(route) {
  const [[first], [before, last]] = [route, route.slice(-2)];
  if (last.before.length === 1) return { x: last.x - LABEL.width / 2 - 11, y: last.y };
  if (first.after.length === 1) return { x: first.x + BOX.width + LABEL.width / 2 + 6, y: first.y };
  return { x: (before.x + BOX.width + last.x) / 2, y: (before.y + last.y) / 2 };
}

export class Graph {
  #canvas = html("div", { class: "canvas" });
  #tools = html("div", { class: "choices" });
  root = html("section", { class: "card" },
    html("div", { class: "heading" }, html("h2", {}, "Topology"), this.#tools), this.#canvas);
  #shape = "";
  #layout = layOut([], []);
  /** @type {number | null} */
  #chosenScale = null;
  #scale = 1;
  /** @type {Status | null} */
  #status = null;
  #selected = "";
  #onSelect;

  /** @param {(name: string) => void} onSelect */
  constructor(onSelect) {
    this.#onSelect = onSelect;
  }

  /**
   * @param {Status} status
   * @param {string} selected
   */
  show(status, selected) {
    const components = new Map(Object.entries(status.components));
    const edges = [...components].flatMap(([to, { inputs }]) =>
      inputs.filter(({ from }) => components.has(from)).map((input) => ({ ...input, to })));
    const shape = JSON.stringify([[...components.keys()], edges.map(({ from, to }) => [from, to])]);
    const hasMoved = shape !== this.#shape || selected !== this.#selected;
    if (shape !== this.#shape) this.#layout = layOut([...components.keys()], edges);
    [this.#shape, this.#status, this.#selected] = [shape, status, selected];

    const { width, height, places } = this.#layout;
    const fit = Math.min(1, this.#canvas.clientWidth / width, MAX_HEIGHT / height);
    this.#scale = this.#chosenScale ?? Math.max(fit, LEAST_READABLE_SCALE);
    const size = { width: Math.floor(width * this.#scale), height: Math.floor(height * this.#scale) };
    show(this.#canvas, svg("svg", { ...size, viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "Topology. The arrow keys move between components." },
      svg("marker", { id: "tip", viewBox: "0 0 8 8", refX: 1, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" },
        svg("path", { d: "M0 0L8 4L0 8z" })),
      svg("g", {}, this.#edges(edges)),
      svg("g", {}, this.#labels(edges)),
      svg("g", {}, [...components].map(([name, component]) =>
        this.#box(name, component, /** @type {Place} */ (places.get(name)))))));
    const { bottleneck } = status;
    show(this.#tools,
      html("button", { onclick: () => this.#zoom(this.#scale / 1.3), "aria-label": "Zoom out" }, "−"),
      html("button", { onclick: () => this.#zoom(this.#scale * 1.3), "aria-label": "Zoom in" }, "+"),
      html("button", { onclick: () => this.#zoom(fit) }, "Fit"),
      bottleneck !== null && html("button", { onclick: () => this.#goTo(bottleneck) }, "Go to the bottleneck"));
    if (hasMoved) this.#reveal();
  }

  /** @param {Edge} edge */
  #isSelected({ from, to }) {
    return from === this.#selected || to === this.#selected;
  }

  /** @param {Edge[]} edges */
  #edges(edges) {
    const most = edges.reduce((highest, edge) => Math.max(highest, edge.rate), 1);
    return edges.map((edge, index) => svg("path", {
      class: `edge ${edge.rate > 0 ? "" : "still"} ${this.#isSelected(edge) ? "selected" : ""}`,
      d: pathOf(this.#layout.routes[index]),
      "stroke-width": (1.2 + 2.3 * Math.sqrt(edge.rate / most)).toFixed(1),
      "marker-end": "url(#tip)",
    }, svg("title", {}, `${edge.from} → ${edge.to} (${edge.stream}, ${edge.grouping}): ${rate(edge.rate)}`)));
  }

  /**
   * Where two would overlap, that of the selected component, or else the first, is kept.
   * @param {Edge[]} edges
   */
  #labels(edges) {
    /** @type {{ x: number, y: number }[]} */
    const taken = [];
    const inOrder = [...edges.entries()].toSorted(([, a], [, b]) => Number(this.#isSelected(b)) - Number(this.#isSelected(a)));
    return inOrder.flatMap(([index, edge]) => {
      const { x, y } = labelPlace(this.#layout.routes[index]);
      if (taken.some((other) => Math.abs(other.x - x) < LABEL.width && Math.abs(other.y - y) < LABEL.height)) return [];
      taken.push({ x, y });
      return svg("g", { class: "rate", transform: `translate(${x} ${y})` },
        svg("rect", { x: -LABEL.width / 2, y: -LABEL.height / 2, ...LABEL, rx: 8 }), svg("text", { y: 4 }, rate(edge.rate)));
    });
  }

  /**
   * @param {string} name
   * @param {Component} component
   * @param {Place} place
   */
  #box(name, { tasks, inputs, load }, place) {
    const [isBottleneck, isSelected] = [name === this.#status?.bottleneck, name === this.#selected];
    const kind = `${inputs.length > 0 ? "bolt" : "spout"} · ${plural(tasks, "task")}`;
    const inner = BOX.width - 24;
    return svg("g", {
      class: `box ${isBottleneck ? "bottleneck" : ""}`,
      transform: `translate(${place.x} ${place.y - BOX.height / 2})`,
      role: "button",
      tabindex: isSelected ? 0 : -1,
      "data-key": name,
      "aria-pressed": String(isSelected),
      "aria-label": `${name}, ${kind}, capacity ${percent(load.capacity)}${isBottleneck ? ", the bottleneck" : ""}`,
      onclick: () => this.#onSelect(name),
      onkeydown: (/** @type {KeyboardEvent} */ event) => this.#step(event, place),
    },
    svg("title", {}, name),
    svg("rect", { class: "frame", ...BOX, rx: 8 }),
    svg("svg", { x: 12, width: inner, height: 28 }, svg("text", { class: "name", y: 22 }, clipped(name, 19))),
    svg("text", { class: "detail", x: 12, y: 39 }, load.failed > 0 ? svg("tspan", { class: "failing" }, `${rate(load.failed)} fail`) : kind),
    svg("text", { class: "detail", x: BOX.width - 12, y: 39, "text-anchor": "end" }, percent(load.capacity)),
    svg("rect", { class: "track", x: 12, y: 47, width: inner, height: 5, rx: 2.5 }),
    svg("rect", { class: heat(load.capacity), x: 12, y: 47, width: inner * Math.min(load.capacity, 1), height: 5, rx: 2.5 }),
    isBottleneck && svg("g", { class: "flag", transform: `translate(${BOX.width - 48} -1)` },
      svg("rect", { x: -40, y: -9, width: 80, height: 17, rx: 8.5 }), svg("text", { y: 3.5 }, "bottleneck")));
  }

  /**
   * Left and right follow the edges. Up and down stay in the column.
   * @param {KeyboardEvent} event
   * @param {Place} place
   */
  #step(event, place) {
    const column = this.#layout.columns[place.column].filter(({ name }) => name !== undefined);
    const [up, down] = [-1, 1].map((step) => column[column.indexOf(place) + step]);
    /** @type {(side: "before" | "after", from: Place) => Place | undefined} */
    const along = (side, from) => {
      const next = from[side].toSorted((a, b) => Math.abs(a.y - from.y) - Math.abs(b.y - from.y)).at(0);
      return next && next.name === undefined ? along(side, next) : next;
    };
    const targets = new Map([["ArrowUp", up], ["ArrowDown", down], ["ArrowLeft", along("before", place)], ["ArrowRight", along("after", place)]]);
    if (!targets.has(event.key) || event.altKey) return;
    event.preventDefault();
    const name = targets.get(event.key)?.name;
    if (name !== undefined) this.#goTo(name);
  }

  /** @param {string} name */
  #goTo(name) {
    this.#onSelect(name);
    this.#reveal();
    /** @type {SVGElement | null} */ (this.#canvas.querySelector('[tabindex="0"]'))?.focus({ preventScroll: true });
  }

  /** @param {number} scale */
  #zoom(scale) {
    this.#chosenScale = Math.min(Math.max(scale, 0.02), 2);
    if (this.#status) this.show(this.#status, this.#selected);
    this.#reveal();
  }

  /** Scrolls the selected component to the middle, unless all of it is in view. */
  #reveal() {
    const box = this.#canvas.querySelector('[tabindex="0"]')?.getBoundingClientRect();
    const view = this.#canvas.getBoundingClientRect();
    if (!box || (box.left >= view.left && box.right <= view.right && box.top >= view.top && box.bottom <= view.bottom)) return;
    this.#canvas.scrollBy((box.left + box.right - view.left - view.right) / 2, (box.top + box.bottom - view.top - view.bottom) / 2);
  }
}
