// Follows a job's logs for as long as their panel is open.

/** @import { LogLine } from "./types.js" */
/** @import { JobName } from "./api.js" */
import { explain, lines, pathOf } from "./api.js";
import { html, show } from "./dom.js";
import { clipped, clock } from "./format.js";

const KEPT_LINES = 500;
const MAX_LINE_CHARACTERS = 4000;
/** A job that writes faster than this lets us read is left behind, and the page stays responsive. */
const PAUSE_MS = 100;

/** @param {string} text */
function row(text) {
  /** @type {LogLine | { errorMessage: string }} */
  const entry = JSON.parse(text);
  if ("errorMessage" in entry) return html("div", { class: "alarm" }, entry.errorMessage);
  const origin = entry.role === "master" ? entry.role : `${entry.role} ${entry.slot}`;
  return html("div", { class: entry.stream },
    html("span", { class: "faint" }, `${clock(entry.at)} ${origin} `), clipped(entry.line, MAX_LINE_CHARACTERS));
}

export class Logs {
  #component = html("select", { "aria-label": "Component", onchange: () => this.#restart() });
  #only = html("select", { "aria-label": "Stream", onchange: () => this.#restart() },
    html("option", { value: "" }, "stdout and stderr"), html("option", {}, "stdout"), html("option", {}, "stderr"));
  #follow = html("input", { type: "checkbox", checked: true, onchange: () => this.#restart() });
  #output = html("div", { class: "log", role: "log", "aria-live": "off", "aria-label": "Logs", tabindex: 0 });
  root = html("div", {},
    html("div", { class: "controls" }, this.#component, this.#only, html("label", {}, this.#follow, " Follow")), this.#output);
  /** @type {AbortController | null} */
  #reading = null;
  #job;
  #signal;

  /**
   * @param {JobName} job
   * @param {AbortSignal} signal
   */
  constructor(job, signal) {
    this.#job = job;
    this.#signal = signal;
  }

  /** @param {string[]} components */
  open(components) {
    this.#component.hidden = components.length === 0;
    show(this.#component, html("option", { value: "" }, "All components"), components.map((name) => html("option", { value: name }, name)));
    if (!this.#reading) this.#restart();
  }

  close() {
    this.#reading?.abort();
    this.#reading = null;
  }

  #restart() {
    this.close();
    this.#reading = new AbortController();
    this.#output.replaceChildren();
    const signal = AbortSignal.any([this.#signal, this.#reading.signal]);
    this.#read(signal).catch((error) => {
      if (!signal.aborted) this.#output.append(html("div", { class: "alarm" }, explain(error)));
    });
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    const chosen = { component: this.#component.value, only: this.#only.value, follow: String(this.#follow.checked), tail: String(KEPT_LINES) };
    const query = Object.fromEntries(Object.entries(chosen).filter(([, value]) => value !== ""));
    const output = this.#output;
    for await (const some of lines(pathOf(this.#job, "/logs", query), signal)) {
      signal.throwIfAborted();
      const isAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
      output.append(...some.slice(-KEPT_LINES).map(row));
      while (output.childElementCount > KEPT_LINES) output.firstChild?.remove();
      if (isAtEnd) output.scrollTop = output.scrollHeight;
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    }
  }
}
