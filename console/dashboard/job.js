// One job: its figures and graph, and panels for the rest.

/** @import { JobError, Page, Status, Visit } from "./types.js" */
/** @import { JobName } from "./api.js" */
import { Actions } from "./actions.js";
import { get, pathOf } from "./api.js";
import { Chart } from "./chart.js";
import { Components } from "./components.js";
import { html, show } from "./dom.js";
import { age, amount, cores, percent, plural, rate, size, span } from "./format.js";
import { Graph } from "./graph.js";
import { Logs } from "./logs.js";
import { containerTable, errorList, timeline } from "./panels.js";
import { badge, hasEnded, tile } from "./parts.js";

/** @param {Status} status */
function tilesOf({ flow, components, bottleneck, checkpoint, containers, used }) {
  const running = containers.filter(({ state }) => state === "running").length;
  const restarts = containers.reduce((sum, container) => sum + container.restarts, 0);
  const hot = bottleneck === null ? undefined : components[bottleneck];
  const spouts = Object.values(components).filter(({ inputs }) => inputs.length === 0);
  const total = (/** @type {"acked" | "failed"} */ count) => spouts.reduce((sum, spout) => sum + spout[count], 0);
  return [
    flow.acked !== null && [
      tile("Acked", rate(flow.acked), `${amount(total("acked"))} in all`),
      tile("Failed", rate(flow.failed), `${amount(total("failed"))} in all`, flow.failed ? "bad" : ""),
      tile("Latency, p99", span(flow.latency?.p99), `median ${span(flow.latency?.p50)}`),
      hot
        ? tile("Bottleneck", bottleneck, `capacity ${percent(hot.load.capacity)}, skew ${amount(hot.skew)}`, "bad")
        : tile("Bottleneck", "none", "no task is saturated"),
    ],
    flow.lag !== null && tile("Lag", amount(flow.lag), "messages to read"),
    checkpoint && tile("Last checkpoint", age(checkpoint.stored), `${size(checkpoint.size)} in ${span(checkpoint.took)}`),
    tile("Containers", running, plural(restarts, "restart")),
    tile("CPU", cores(used.cpu), `and ${size(used.memory)} of memory`),
  ];
}

class JobView {
  #summary = html("div", { class: "summary" });
  #reason = html("div");
  #tiles = html("div", { class: "tiles" });
  #tabs = html("div", { class: "choices tabs", role: "group", "aria-label": "Details" });
  #panel = html("div");
  #errors = html("div");
  #events = html("div");
  #containers = containerTable();
  #graph = new Graph((name) => this.#select(name));
  #throughput = new Chart("Throughput", [["acked", "calm"], ["failed", "bad"]], rate);
  #latency = new Chart("Latency", [["p50", "good"], ["p95", "calm"], ["p99", "wary"]], span);
  #lag = new Chart("Lag", [["messages", "wary"]], amount);
  #checkpoints = new Chart("Checkpoints", [["duration", "good"]], span);
  #charts = [this.#throughput, this.#latency, this.#lag, this.#checkpoints];
  /** @type {[Status, JobError[]] | null} */
  #latest = null;
  #tab = "";
  /** @type {string | null} */
  #chosen = null;
  #actions;
  #components;
  #logs;

  /**
   * @param {JobName} job
   * @param {Visit} visit
   */
  constructor(job, { rights, signal }) {
    this.#actions = new Actions(job, rights);
    this.#components = new Components(job, signal, (name) => this.#select(name));
    this.#logs = new Logs(job, signal);
    const title = html("h1", {}, html("span", { class: "faint" }, `${job.tenant} / `), job.name);
    this.body = html("div", { hidden: true },
      this.#actions.outcome, this.#reason, this.#tiles, this.#graph.root,
      html("div", { class: "charts" }, this.#charts.map((chart) => chart.root)),
      html("section", { class: "card" }, this.#tabs, this.#panel));
    this.root = html("div", {}, html("div", { class: "heading" }, title, this.#summary, this.#actions.root), this.body);
  }

  /**
   * @param {Status} status
   * @param {JobError[]} errors
   */
  update(status, errors) {
    this.#latest = [status, errors];
    this.body.hidden = false;
    if (!hasEnded(status)) {
      const { acked, failed, latency, lag } = status.flow;
      this.#throughput.add(acked, failed);
      this.#latency.add(latency?.p50, latency?.p95, latency?.p99);
      this.#lag.add(lag);
      this.#checkpoints.add(status.checkpoint?.took);
      for (const chart of this.#charts) chart.draw();
    }
    this.#draw();
  }

  /** @param {string} name */
  #select(name) {
    [this.#chosen, this.#tab] = [name, "Components"];
    this.#draw();
  }

  #draw() {
    if (!this.#latest) return;
    const [status, errors] = this.#latest;
    const names = Object.keys(status.components);
    const selected = [this.#chosen, status.bottleneck].find((name) => name !== null && names.includes(name)) ?? names[0];
    show(this.#summary, badge(status.state),
      html("span", { class: "faint" }, `revision ${status.revision} · submitted ${age(status.submitted)}`));
    show(this.#reason, status.reason !== "" && html("p", { class: `notice ${status.state === "failed" ? "bad" : ""}` }, status.reason));
    show(this.#tiles, tilesOf(status));
    this.#actions.show(status);
    this.#graph.root.hidden = names.length === 0;
    if (names.length > 0) this.#graph.show(status, selected);

    /** @type {{ name: string, count?: number, root: HTMLElement, draw: () => void }[]} */
    const tabs = [
      { name: "Components", count: names.length, root: this.#components.root, draw: () => this.#components.show(status, selected) },
      { name: "Containers", count: status.containers.length, root: this.#containers.root, draw: () => this.#containers.show(status.containers) },
      { name: "Errors", count: errors.length, root: this.#errors, draw: () => show(this.#errors, errorList(errors)) },
      { name: "Events", root: this.#events, draw: () => show(this.#events, timeline(status)) },
      { name: "Logs", root: this.#logs.root, draw: () => this.#logs.open(names) },
    ].slice(names.length > 0 ? 0 : 1);
    const wanted = this.#tab || (status.state === "failed" && errors.length > 0 ? "Errors" : "");
    const current = tabs.find(({ name }) => name === wanted) ?? tabs[0];
    show(this.#tabs, tabs.map(({ name, count }) => {
      const onclick = () => {
        this.#tab = name;
        this.#draw();
      };
      const mood = name === "Errors" && count ? "alarm" : "faint";
      return html("button", { onclick, "aria-pressed": String(name === current.name) },
        name, count !== undefined && [" ", html("span", { class: mood }, count)]);
    }));
    if (this.#panel.firstChild !== current.root) this.#panel.replaceChildren(current.root);
    if (current.name !== "Logs") this.#logs.close();
    current.draw();
  }
}

/**
 * @param {JobName} job
 * @param {Visit} visit
 * @returns {Page}
 */
export function jobPage(job, visit) {
  const view = new JobView(job, visit);
  return {
    title: job.name,
    period: 1000,
    root: view.root,
    async refresh() {
      const [status, errors] = await Promise.all(["", "/errors"].map((part) => get(pathOf(job, part), visit.signal)));
      view.update(status, errors);
    },
  };
}
