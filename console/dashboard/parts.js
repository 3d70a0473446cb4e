// Small pieces that several pages use.

/** @import { Child, Job } from "./types.js" */
import { html, svg } from "./dom.js";
import { percent } from "./format.js";

/** @type {Record<string, string>} */
const MOODS = {
  running: "good", ready: "good", leader: "good",
  succeeded: "calm", follower: "calm",
  pending: "wary", draining: "wary", starting: "wary", granted: "wary", joining: "wary",
  failed: "bad", lost: "bad", unreachable: "bad",
};

/** @param {string} state */
export function badge(state) {
  return html("span", { class: `badge ${MOODS[state] ?? ""}` }, state);
}

/** @param {Job} job */
export function hasEnded(job) {
  return ["succeeded", "failed", "killed"].includes(job.state);
}

/** @param {Job} job */
export function jobLink(job) {
  const href = `#/jobs/${job.tenant}/${job.name}`;
  return html("a", { href, "data-key": href }, job.name);
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} detail
 * @param {string} mood
 */
export function tile(label, value, detail = "", mood = "") {
  const isLong = typeof value === "string" && value.length > 11 && !value.includes(" ");
  return html("div", { class: `tile ${mood}` },
    html("div", { class: "faint" }, label), html("strong", { class: isLong && "long" }, value), html("div", { class: "faint" }, detail));
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function card(title, ...content) {
  return html("section", { class: "card" }, html("h2", {}, title), content);
}

/** @param {string} text */
export function nothing(text) {
  return html("p", { class: "nothing" }, text);
}

/**
 * Each stretch runs from the start to its share, under those that follow it.
 * @param {[share: number, kind: string][]} stretches
 * @param {number[]} marks
 */
export function bar(stretches, marks = []) {
  const at = (/** @type {number} */ share) => `${Math.min(share || 0, 1) * 100}%`;
  return svg("svg", { class: "bar", "aria-hidden": "true" },
    svg("rect", { class: "track", width: "100%" }),
    stretches.map(([share, kind]) => svg("rect", { class: kind, width: at(share) })),
    marks.map((share) => svg("line", { x1: at(share), x2: at(share), y2: "100%" })));
}

/** @param {number} capacity */
export function heat(capacity) {
  if (capacity >= 0.8) return "bad";
  return capacity >= 0.6 ? "wary" : "calm";
}

/** @param {number} capacity */
export function gauge(capacity) {
  return html("span", { class: "gauge" }, bar([[capacity, heat(capacity)]]), html("span", {}, percent(capacity)));
}
