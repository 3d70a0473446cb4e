// Managers, nodes, and how much of them is in use.

/** @import { Host, Manager, Page, Visit } from "./types.js" */
/** @import { Column } from "./table.js" */
import { get } from "./api.js";
import { html, show } from "./dom.js";
import { amount, cores, size } from "./format.js";
import { badge, bar, card, tile } from "./parts.js";
import { Table, figures } from "./table.js";

/** @typedef {{ key: "cpu" | "memory", title: string, write: (value: number | null) => string }} Resource */

/** @type {Resource[]} */
export const RESOURCES = [{ key: "cpu", title: "CPU", write: cores }, { key: "memory", title: "Memory", write: size }];

/**
 * @param {Host[]} nodes
 * @param {"capacity" | "used"} side
 * @param {Resource} resource
 */
export function total(nodes, side, { key }) {
  return nodes.reduce((sum, node) => sum + (node.state === "lost" ? 0 : node[side][key] ?? 0), 0);
}

/** @param {Manager} manager */
function role({ reachable, leader, voter }) {
  if (!reachable) return "unreachable";
  if (leader) return "leader";
  return voter ? "follower" : "joining";
}

/**
 * @param {Resource} resource
 * @returns {Column<Host>}
 */
function use({ key, title, write }) {
  const value = (/** @type {Host} */ node) => (node.used[key] ?? 0) / (node.capacity[key] || 1);
  const cell = (/** @type {Host} */ node) =>
    [bar([[value(node), "calm"]]), html("span", { class: "faint" }, `${write(node.used[key])} of ${write(node.capacity[key])}`)];
  return { title, value, cell, kind: "wide" };
}

/** @type {Column<Host>[]} */
const NODES = [
  { title: "Node", value: (node) => node.name },
  { title: "State", value: (node) => node.state, cell: (node) => badge(node.state) },
  ...RESOURCES.map(use),
  figures("Containers", (node) => node.containers, amount),
  { title: "Address", value: (node) => node.address },
  { title: "Version", value: (node) => node.version },
  { title: "Labels", cell: (node) => Object.entries(node.labels).map((pair) => pair.join("=")).join(", "), kind: "words" },
];

/** @type {Column<Manager>[]} */
const MANAGERS = [
  { title: "Id", cell: (manager) => manager.id },
  { title: "Role", cell: (manager) => badge(role(manager)) },
  { title: "Address", cell: (manager) => manager.address, kind: "words" },
];

/**
 * @param {Visit} visit
 * @returns {Page}
 */
export function clusterPage({ signal }) {
  const tiles = html("div", { class: "tiles" });
  const nodeTable = new Table(NODES, "No agent has joined. To start one: squall agent --join TOKEN");
  const managerTable = new Table(MANAGERS, "");
  return {
    title: "Cluster",
    period: 2000,
    root: html("div", {},
      html("div", { class: "heading" }, html("h1", {}, "Cluster")),
      tiles, card("Nodes", nodeTable.root), card("Managers", managerTable.root)),
    async refresh() {
      /** @type {[{ managers: Manager[] }, Host[]]} */
      const [{ managers }, nodes] = await Promise.all([get("cluster", signal), get("nodes", signal)]);
      const reachable = managers.filter((manager) => manager.reachable).length;
      const ready = nodes.filter((node) => node.state === "ready").length;
      show(tiles,
        tile("Managers", `${reachable} of ${managers.length}`, "reachable", reachable < managers.length ? "bad" : ""),
        tile("Nodes", `${ready} of ${nodes.length}`, "ready", nodes.some((node) => node.state === "lost") ? "bad" : ""),
        RESOURCES.map((resource) => {
          const [used, all] = [total(nodes, "used", resource), total(nodes, "capacity", resource)];
          return tile(resource.title, `${resource.write(used)} of ${resource.write(all)}`, bar([[used / all, "calm"]]));
        }));
      nodeTable.show(nodes.toSorted((a, b) => Number(a.state === "ready") - Number(b.state === "ready")));
      managerTable.show(managers);
    },
  };
}
