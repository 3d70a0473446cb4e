// Builds elements and updates them in place. Every string becomes a text node, never markup.

/** @import { Child } from "./types.js" */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => void)>} Attributes */

const HANDLERS = ["onclick", "onkeydown", "oninput", "onchange", "onsubmit"];

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === null || child === undefined || child === false) return [];
  return [child instanceof Node ? child : new Text(String(child))];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value || value === 0 || value === "") element.setAttribute(name, String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Changes only what differs, so that focus, selection and scrolling survive a refresh. An element
 * whose `data-key` differs stands for something else, and is replaced.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const [old, wanted] = [[...parent.childNodes], nodes(children)];
  for (const extra of old.slice(wanted.length)) extra.remove();
  for (const [index, node] of wanted.entries()) {
    const present = old[index];
    if (!present) parent.append(node);
    else if (present instanceof Text && node instanceof Text) {
      if (present.data !== node.data) present.data = node.data;
    } else if (present instanceof Element && node instanceof Element && isSame(present, node)) {
      update(present, node);
    } else present.replaceWith(node);
  }
}

/**
 * @param {Element} one
 * @param {Element} other
 */
function isSame(one, other) {
  return one.tagName === other.tagName && one.getAttribute("data-key") === other.getAttribute("data-key");
}

/**
 * @param {Element} element
 * @param {Element} model
 */
function update(element, model) {
  for (const name of element.getAttributeNames()) {
    if (name !== "open" && !model.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
  for (const name of HANDLERS) Reflect.set(element, name, Reflect.get(model, name));
  show(element, [...model.childNodes]);
}
