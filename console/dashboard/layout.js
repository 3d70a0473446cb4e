// Places a graph that has no cycles in columns, from left to right.

export const BOX = { width: 164, height: 62 };
const COLUMN_GAP = 108;
const ROW_GAP = 20;
const LANE_HEIGHT = 4;
const MARGIN = 24;
const SWEEPS = 4;

/**
 * A component, or with no name the lane that an edge takes through a column that it skips.
 * @typedef {{ name?: string, column: number, x: number, y: number, before: Place[], after: Place[] }} Place
 * @typedef {{ from: string, to: string }} Link
 */

/**
 * Each component goes one column after the last of its sources.
 * @param {string[]} names
 * @param {Link[]} links
 */
function columnsOf(names, links) {
  const columns = new Map(names.map((name) => [name, 0]));
  for (let round = 0, moved = true; moved && round < names.length; round++) {
    moved = false;
    for (const { from, to } of links) {
      const least = Math.min((columns.get(from) ?? 0) + 1, names.length);
      if (least > (columns.get(to) ?? 0)) {
        columns.set(to, least);
        moved = true;
      }
    }
  }
  return columns;
}

/** @param {Place} place */
const heightOf = (place) => (place.name === undefined ? LANE_HEIGHT : BOX.height);

/**
 * Orders a column by where each place's neighbours are, and keeps each as near them as it can.
 * @param {Place[]} column
 * @param {"before" | "after"} side
 */
function settle(column, side) {
  const wishes = column.map((place) => {
    const neighbours = place[side];
    const y = neighbours.length > 0 ? neighbours.reduce((sum, other) => sum + other.y, 0) / neighbours.length : place.y;
    return { place, y };
  }).toSorted((a, b) => a.y - b.y);
  let [floor, pushed] = [-Infinity, 0];
  for (const [index, { place, y }] of wishes.entries()) {
    column[index] = place;
    place.y = Math.max(y, floor + heightOf(place) / 2);
    floor = place.y + heightOf(place) / 2 + ROW_GAP;
    pushed += place.y - y;
  }
  for (const place of column) place.y -= pushed / column.length;
}

/**
 * `x` is a place's left edge, and `y` its middle. There is a route for each link, in order.
 * @param {string[]} names
 * @param {Link[]} links
 */
export function layOut(names, links) {
  /** @type {Place[][]} */
  const columns = [];
  /** @type {(column: number, name?: string) => Place} */
  const add = (column, name) => {
    const place = { name, column, x: MARGIN + column * (BOX.width + COLUMN_GAP), y: 0, before: [], after: [] };
    (columns[column] ??= []).push(place);
    return place;
  };
  const places = new Map([...columnsOf(names, links)].map(([name, column]) => [name, add(column, name)]));
  // Edges from one component share their lanes, so a hundred of them do not take a hundred.
  /** @type {Map<string, Place>} */
  const lanes = new Map();
  const routes = links.map(({ from, to }) => {
    const [start, end] = /** @type {Place[]} */ ([places.get(from), places.get(to)]);
    const route = [start];
    for (let column = start.column + 1; column < end.column; column++) {
      const lane = lanes.get(`${column} ${from}`) ?? add(column);
      lanes.set(`${column} ${from}`, lane);
      route.push(lane);
    }
    route.push(end);
    for (const [index, place] of route.slice(1).entries()) {
      place.before.push(route[index]);
      route[index].after.push(place);
    }
    return route;
  });
  const filled = columns.filter(Boolean);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const column of filled.toReversed()) settle(column, "after");
    for (const column of filled) settle(column, "before");
  }
  const all = filled.flat();
  const top = all.reduce((least, place) => Math.min(least, place.y - heightOf(place) / 2), Infinity);
  for (const place of all) place.y += MARGIN - top;
  const width = all.reduce((most, place) => Math.max(most, place.x + BOX.width), 0) + MARGIN;
  const height = all.reduce((most, place) => Math.max(most, place.y + heightOf(place) / 2), 0) + MARGIN;
  return { places, routes, columns, width, height };
}
