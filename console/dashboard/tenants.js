// What each tenant is guaranteed, has borrowed and may reach, and what waits for room.

/** @import { Host, Job, Page, Tenant, Visit } from "./types.js" */
/** @import { Resource } from "./cluster.js" */
/** @import { Column } from "./table.js" */
import { get } from "./api.js";
import { RESOURCES, total } from "./cluster.js";
import { html } from "./dom.js";
import { age, amount, size } from "./format.js";
import { badge, bar, card, hasEnded, jobLink } from "./parts.js";
import { Table, figures } from "./table.js";

/** @typedef {Tenant & { waiting: number, nodes: Host[] }} Row */

/**
 * A bar ends at the tenant's maximum, or else at all that the cluster has.
 * @param {Resource} resource
 * @returns {Column<Row>}
 */
function share(resource) {
  const { key, title, write } = resource;
  const cell = (/** @type {Row} */ tenant) => {
    const [used, guarantee, max] = [tenant.used[key] ?? 0, tenant.guarantee[key] ?? 0, tenant.max[key]];
    const end = Math.max(max ?? total(tenant.nodes, "capacity", resource), used, guarantee);
    const marks = [guarantee, max ?? 0].filter((mark) => mark > 0).map((mark) => mark / end);
    const facts = [
      guarantee > 0 && `${write(guarantee)} guaranteed`,
      used > guarantee && `${write(used - guarantee)} borrowed`,
      max === null ? "no maximum" : `maximum ${write(max)}`,
    ];
    return [
      bar([[used / end, "wary"], [Math.min(used, guarantee) / end, "calm"]], marks),
      html("span", {}, write(used), html("span", { class: "faint" }, ` · ${facts.filter(Boolean).join(" · ")}`)),
    ];
  };
  return { title, value: (tenant) => tenant.used[key], cell, kind: "wide" };
}

/** @param {Row} tenant */
function name(tenant) {
  const own = tenant.name.lastIndexOf("/") + 1;
  return [html("span", { class: "faint" }, tenant.name.slice(0, own)), html("strong", {}, tenant.name.slice(own))];
}

/** @type {Column<Row>[]} */
const TENANTS = [
  { title: "Tenant", value: (tenant) => tenant.name, cell: name },
  ...RESOURCES.map(share),
  figures("Weight", (tenant) => tenant.weight, amount),
  figures("Jobs", (tenant) => tenant.jobs, amount),
  figures("Waiting", (tenant) => tenant.waiting, amount),
  {
    title: "Storage",
    value: (tenant) => tenant.storage_used,
    cell: ({ storage, storage_used }) => [size(storage_used), storage !== null && ` of ${size(storage)}`],
    kind: "number",
  },
];

/** @type {Column<Job>[]} */
const WAITING = [
  { title: "Job", value: (job) => job.name, cell: jobLink },
  { title: "Tenant", value: (job) => job.tenant },
  { title: "State", cell: (job) => badge(job.state) },
  { title: "Submitted", value: (job) => job.submitted, cell: (job) => age(job.submitted) },
  { title: "Why", cell: (job) => job.reason, kind: "words" },
];

/**
 * A job that runs may still be short of containers, and its reason then says so.
 * @param {Job} job
 */
function waits(job) {
  return job.state === "pending" || (!hasEnded(job) && /\bwait|\bno node/.test(job.reason));
}

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function tenantsPage({ signal }) {
  const [tenantTable, waitingTable] = [new Table(TENANTS, ""), new Table(WAITING, "Nothing is waiting.")];
  const legend = html("div", { class: "legend" },
    html("span", { class: "calm" }, "within its guarantee"),
    html("span", { class: "wary" }, "borrowed, and can be taken back"),
    html("span", { class: "mark" }, "guarantee and maximum"));
  return {
    title: "Tenants",
    period: 2000,
    root: html("div", {},
      html("div", { class: "heading" }, html("h1", {}, "Tenants"), legend),
      html("section", { class: "card" }, tenantTable.root), card("Waiting", waitingTable.root)),
    async refresh() {
      /** @type {[Tenant[], Job[], Host[]]} */
      const [tenants, jobs, nodes] = await Promise.all([get("tenants", signal), get("jobs", signal), get("nodes", signal)]);
      const waiting = jobs.filter(waits);
      const counts = new Map();
      for (const { tenant } of waiting) counts.set(tenant, (counts.get(tenant) ?? 0) + 1);
      tenantTable.show(tenants.map((tenant) => ({ ...tenant, nodes, waiting: counts.get(tenant.name) ?? 0 })));
      waitingTable.show(waiting);
    },
  };
}
