// A table that sorts and pages, and so stays quick however many rows it has.

/** @import { Child } from "./types.js" */
import { html, show } from "./dom.js";
import { nothing } from "./parts.js";

const PAGE_ROWS = 50;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => string | number | null | undefined} [value] What it sorts by, and shows by default.
 * @property {(row: Row) => Child} [cell]
 * @property {"number" | "words" | "wide"} [kind]
 */

/**
 * A column of figures, which sorts with the highest first.
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number | null | undefined} value
 * @param {(value: number | null | undefined) => string} write
 * @returns {Column<Row>}
 */
export function figures(title, value, write) {
  return { title, value, cell: (row) => write(value(row)), kind: "number" };
}

/** @template Row */
export class Table {
  root = html("div");
  /** @type {Row[]} */
  #rows = [];
  /** @type {Column<Row> | null} */
  #sortedBy = null;
  #descending = false;
  #page = 0;
  #columns;
  #whenEmpty;

  /**
   * @param {Column<Row>[]} columns
   * @param {string} whenEmpty
   */
  constructor(columns, whenEmpty) {
    this.#columns = columns;
    this.#whenEmpty = whenEmpty;
  }

  /** @param {Row[]} rows */
  show(rows = this.#rows) {
    this.#rows = rows;
    if (rows.length === 0) return show(this.root, nothing(this.#whenEmpty));
    this.#page = Math.max(0, Math.min(this.#page, Math.ceil(rows.length / PAGE_ROWS) - 1));
    const first = this.#page * PAGE_ROWS;
    const body = this.#sorted().slice(first, first + PAGE_ROWS).map((row) =>
      html("tr", {}, this.#columns.map(({ kind, cell, value }) => html("td", { class: kind }, (cell ?? value)?.(row)))));
    const head = html("tr", {}, this.#columns.map((column) => this.#heading(column)));
    show(this.root,
      html("div", { class: "scroll" }, html("table", {}, html("thead", {}, head), html("tbody", {}, body))),
      rows.length > PAGE_ROWS && html("div", { class: "pager" },
        html("span", { class: "faint" }, `${first + 1}–${first + body.length} of ${rows.length.toLocaleString("en")}`),
        this.#turner("Previous", -1, first === 0),
        this.#turner("Next", 1, first + PAGE_ROWS >= rows.length)));
  }

  #sorted() {
    const value = this.#sortedBy?.value;
    if (!value) return this.#rows;
    return this.#rows.toSorted((one, other) => {
      const [a, b] = [value(one) ?? -1, value(other) ?? -1];
      const order = typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b));
      return this.#descending ? -order : order;
    });
  }

  /** @param {Column<Row>} column */
  #heading(column) {
    const isChosen = this.#sortedBy === column;
    const onclick = () => {
      this.#descending = isChosen ? !this.#descending : column.kind === "number";
      [this.#sortedBy, this.#page] = [column, 0];
      this.show();
    };
    const order = isChosen && (this.#descending ? "descending" : "ascending");
    return html("th", { class: column.kind, scope: "col", "aria-sort": order },
      column.value ? html("button", { class: "plain", onclick }, column.title) : column.title);
  }

  /**
   * At the end it stays enabled, since a disabled button would drop the keyboard's focus.
   * @param {string} label
   * @param {number} step
   * @param {boolean} isAtEnd
   */
  #turner(label, step, isAtEnd) {
    const onclick = () => {
      this.#page += step;
      this.show();
    };
    return html("button", { onclick, "aria-disabled": isAtEnd }, label);
  }
}
