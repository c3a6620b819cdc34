// @ts-check
// Builds elements. A string child is always text, so nothing from the cluster can become markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 * @returns {E}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Child[]) => HTMLElement} */
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(milliseconds: number) => string} */
export const span = (milliseconds) =>
  milliseconds < 120_000 ? `${(milliseconds / 1000).toFixed(1)} s` : `${Math.round(milliseconds / 60_000)} min`;

/** @type {(milliseconds: number) => string} */
export const moment = (milliseconds) => new Date(milliseconds).toLocaleString();

/** @type {(phase: string) => HTMLElement} */
export const badge = (phase) => html("span", { class: `badge ${phase.toLowerCase()}` }, phase);

/** @type {(revision: string | null | undefined) => HTMLElement} */
export const commit = (revision) => html("code", { title: revision ?? "" }, revision?.slice(0, 8));
