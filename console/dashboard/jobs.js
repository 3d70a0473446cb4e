// The list of jobs, with those that need attention first.

/** @import { Activity, Page, Visit } from "./types.js" */
/** @import { Column } from "./table.js" */
import { get } from "./api.js";
import { html, show } from "./dom.js";
import { age, amount, cores, rate, size, span } from "./format.js";
import { badge, hasEnded, jobLink } from "./parts.js";
import { Table, figures } from "./table.js";

const STATES = ["running", "pending", "inactive", "failed", "succeeded", "killed"];

/** @type {Column<Activity>[]} */
const COLUMNS = [
  { title: "Job", value: (job) => job.name, cell: jobLink },
  { title: "Tenant", value: (job) => job.tenant },
  { title: "State", value: (job) => job.state, cell: (job) => badge(job.state) },
  figures("Acked", (job) => job.flow.acked, rate),
  figures("Failed", (job) => job.flow.failed, rate),
  figures("p99", (job) => job.flow.latency?.p99, span),
  figures("Lag", (job) => job.flow.lag, amount),
  figures("CPU", (job) => job.used.cpu, cores),
  figures("Memory", (job) => job.used.memory, size),
  { title: "Submitted", value: (job) => job.submitted, cell: (job) => age(job.submitted), kind: "number" },
  { title: "Remarks", cell: remarks, kind: "words" },
];

/** @param {Activity} job */
function remarks({ reason, bottleneck }) {
  return html("div", { class: "brief", title: reason },
    bottleneck !== null && html("span", { class: "alarm" }, `Bottleneck: ${bottleneck}. `), reason);
}

/** @param {Activity} job */
function urgency(job) {
  if (hasEnded(job)) return job.state === "failed" ? 1 : 0;
  return job.state === "pending" || job.flow.failed || job.bottleneck !== null ? 3 : 2;
}

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function jobsPage({ signal }) {
  /** @type {Activity[]} */
  let jobs = [];
  let chosen = "";
  const table = new Table(COLUMNS, "No job matches. To start one: squall submit JOB");
  const search = html("input", { type: "search", placeholder: "Filter by name or tenant", "aria-label": "Filter", oninput: draw });
  const states = html("div", { class: "choices", role: "group", "aria-label": "State" });

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const found = jobs.filter((job) => `${job.tenant}/${job.name}`.toLowerCase().includes(wanted));
    const inState = (/** @type {string} */ state) => found.filter((job) => !state || job.state === state);
    show(states, ["", ...STATES].map((state) => {
      const onclick = () => {
        chosen = state;
        draw();
      };
      return html("button", { onclick, "aria-pressed": String(state === chosen) },
        state || "all", " ", html("span", { class: "faint" }, inState(state).length));
    }));
    table.show(inState(chosen).toSorted((a, b) => urgency(b) - urgency(a)));
  }

  return {
    title: "Jobs",
    period: 2000,
    root: html("div", {},
      html("div", { class: "heading" }, html("h1", {}, "Jobs"), search, states),
      html("section", { class: "card" }, table.root)),
    async refresh() {
      jobs = await get("top", signal);
      draw();
    },
  };
}
