// A job's containers, errors and events.

/** @import { Container, JobError, Status } from "./types.js" */
/** @import { Column } from "./table.js" */
import { html } from "./dom.js";
import { age, amount, cores, plural, size } from "./format.js";
import { badge, nothing } from "./parts.js";
import { Table, figures } from "./table.js";

export function containerTable() {
  /** @type {Column<Container>[]} */
  const columns = [
    { title: "Container", value: ({ role, slot }) => (role === "master" ? role : `${role} ${slot}`) },
    { title: "State", value: (it) => it.state, cell: (it) => badge(it.state) },
    { title: "Node", value: (it) => it.node },
    { title: "Pid", cell: (it) => it.pid, kind: "number" },
    figures("CPU", (it) => it.resources.cpu, cores),
    figures("Memory", (it) => it.resources.memory, size),
    figures("Restarts", (it) => it.restarts, amount),
    { title: "Why it last ended", cell: (it) => it.reason, kind: "words" },
  ];
  return new Table(columns, "It has no containers yet.");
}

/** @param {JobError[]} errors */
export function errorList(errors) {
  if (errors.length === 0) return nothing("No tuple has failed.");
  return errors.map(({ component, cause, count, last_seen, sample, backtrace }) =>
    html("article", { class: "error" },
      html("div", {}, html("strong", {}, component), html("span", { class: "faint" }, ` failed ${plural(count, "time")}, last ${age(last_seen)}`)),
      html("p", { class: "words" }, cause),
      sample !== null && html("pre", { "aria-label": "A sample tuple" }, sample),
      backtrace !== null && html("details", {}, html("summary", {}, "Backtrace"), html("pre", {}, backtrace))));
}

/** @param {Status} status */
export function timeline({ events }) {
  return html("ol", { class: "timeline" }, events.toReversed().map(({ at, text }) =>
    html("li", {}, html("time", { class: "faint", datetime: at }, new Date(at).toLocaleString("sv")), html("span", { class: "words" }, text))));
}
