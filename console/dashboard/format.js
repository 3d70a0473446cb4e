// Numbers and times as people read them. What is unknown is a dash.

const DASH = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @typedef {number | null | undefined} Figure */

/** @type {(write: (value: number) => string) => (value: Figure) => string} */
const known = (write) => (value) => (typeof value === "number" ? write(value) : DASH);

export const amount = known((value) => compact.format(value));
export const rate = known((value) => `${compact.format(value)}/s`);
export const percent = known((value) => `${Math.round(value * 100)}%`);
export const cores = known((value) => String(Math.round(value * 1000) / 1000));

export const size = known((bytes) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  return `${short.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
});

export const span = known((seconds) => {
  if (seconds === 0) return "0";
  if (seconds < 1e-3) return `${short.format(seconds * 1e6)} µs`;
  return seconds < 1 ? `${short.format(seconds * 1e3)} ms` : `${short.format(seconds)} s`;
});

/** @param {string} moment */
export function age(moment) {
  const seconds = Math.max(0, (Date.now() - Date.parse(moment)) / 1000);
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([least]) => seconds >= least) ?? [1, "s"];
  return `${Math.floor(seconds / length)} ${unit} ago`;
}

/** @param {string | number} moment */
export function clock(moment) {
  return new Date(moment).toLocaleTimeString("en-GB");
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * @param {string} text
 * @param {number} most
 */
export function clipped(text, most) {
  const characters = Array.from(text);
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}
