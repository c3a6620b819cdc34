// @ts-check
// Draws a sync's objects as a tree, each with its health and its difference from Git.

import { badge, commit, html } from "./dom.js";

/**
 * @typedef {{object: {kind: string, namespace: string, name: string}, health: string, message: string,
 *   diff: string | null, children: TreeNode[]}} TreeNode
 * @typedef {{revision: string | null, objects: TreeNode[], problems: string[]}} Tree
 */

/** The viewer's own choices, which outlast a redraw. @type {Map<string, boolean>} */
const unfolded = new Map();

/** @type {(node: TreeNode) => boolean} */
const needsALook = (node) => node.health !== "Ready" || node.diff !== null || node.children.some(needsALook);

/** @type {(diff: string) => HTMLElement} */
const lines = (diff) =>
  html("pre", {}, ...diff.trimEnd().split("\n").map((line) => html("div", { class: { "+": "ready", "-": "stalled" }[line[0]] ?? "quiet" }, line)));

/** @type {(node: TreeNode) => HTMLElement} */
function branch(node) {
  const { object, health, message, diff, children } = node;
  const name = `${object.kind} ${object.namespace ? `${object.namespace}/` : ""}${object.name}`;
  const row = [name, " ", badge(health), " ", diff !== null && badge("Differs"), " ", html("small", {}, message)];
  if (diff === null && children.length === 0) return html("div", { class: "leaf" }, ...row);
  const summary = html("summary", {}, ...row);
  const details = html("details", (unfolded.get(name) ?? needsALook(node)) ? { open: "" } : {}, summary, diff !== null && lines(diff), ...children.map(branch));
  summary.addEventListener("click", () => unfolded.set(name, !details.hasAttribute("open")));
  return details;
}

/** @type {(tree: Tree) => HTMLElement} */
export const objects = (tree) =>
  html("section", { class: "card tree" },
    html("h3", {}, "Objects ", commit(tree.revision)),
    ...tree.problems.map((it) => html("p", { class: "problem" }, it)),
    ...tree.objects.toSorted((a, b) => Number(needsALook(b)) - Number(needsALook(a))).map(branch));
