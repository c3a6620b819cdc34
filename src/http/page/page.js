// @ts-check
// Shows the syncs, and asks again every second.

import { badge, commit, html, moment } from "./dom.js";
import { objects } from "./objects.js";
import { migration } from "./timeline.js";

/**
 * @typedef {{phase: string, reason: string, message: string}} Health
 * @typedef {Health & {namespace: string, name: string, attemptedRevision: string | null, problems: string[]}} Sync
 * @typedef {{revision: string, subject: string | null, accepted: number, health: Health | null, approvals?: string[]}} Revision
 * @typedef {{state: string, object: {kind: string, namespace: string, name: string}, message: string, remedy: string | null}} Notice
 * @typedef {{revisions: Revision[], timelines: import("./timeline.js").Timeline[]}} History
 * @typedef {{syncs: Sync[], guard: Notice[], problems: string[], chosen?: string, history?: History,
 *   guardTimelines?: History["timelines"], now?: number}} Data
 */

/** The objects of the sync that is shown. @type {{of: string, tree: import("./objects.js").Tree} | undefined} */
let held;

/** @type {(sync: Sync) => string} */
const id = (sync) => `${sync.namespace}/${sync.name}`;

/** @type {(revisions: Revision[]) => HTMLElement} */
function table(revisions) {
  // What a revision waits for changes, and the heading has that.
  /** @type {(revision: Revision) => string | undefined} */
  const verdict = ({ health }) => (health?.reason === "WaitingForYou" ? undefined : health?.message);
  const rows = revisions.map((it, index) =>
    html("tr", {},
      html("td", {}, commit(it.revision)),
      html("td", {}, it.subject),
      html("td", {}, badge(it.health?.phase ?? (index === revisions.length - 1 ? "Reconciling" : "Overtaken"))),
      html("td", { class: "message" }, verdict(it), ...(it.approvals ?? []).map((words) => html("div", { class: "quiet" }, words))),
      html("td", { class: "quiet" }, moment(it.accepted))));
  return html("table", { class: "card" }, ...rows.reverse());
}

/** @type {(data: Data) => void} */
function show({ syncs, guard, problems, chosen, history, guardTimelines = [], now }) {
  const links = syncs.map((it) => html("a", { href: `#${id(it)}`, "aria-current": String(id(it) === chosen) }, html("span", {}, id(it), html("br", {}), commit(it.attemptedRevision)), badge(it.phase)));
  document.querySelector("nav")?.replaceChildren(html("h1", {}, "repot"), ...links);
  const sync = syncs.find((it) => id(it) === chosen);
  const parts = [...problems, ...(sync?.problems ?? [])].map((it) => html("p", { class: "problem" }, it));
  if (sync) {
    parts.push(html("h2", {}, id(sync), " ", badge(sync.phase), " ", commit(sync.attemptedRevision)), html("p", { class: "message" }, sync.message));
  } else if (problems.length === 0) {
    parts.push(html("p", { class: "quiet" }, "There is no sync here. `repot ui -A` shows every namespace."));
  }
  for (const { state, object, message, remedy } of guard) {
    parts.push(html("p", { class: "card" }, badge(state), ` The guard: ${object.kind} ${object.namespace}/${object.name}: ${message}`, remedy && `; ${remedy}`));
  }
  /** @type {(timelines: History["timelines"]) => HTMLElement[]} */
  const newestFirst = (timelines) => timelines.toSorted((a, b) => Number(!a.ended) - Number(!b.ended)).map((it) => migration(it, now ?? 0)).reverse();
  parts.push(...newestFirst(history?.timelines ?? []));
  if (guardTimelines.length) parts.push(html("h3", {}, "The guard's migrations"), ...newestFirst(guardTimelines));
  if (held && held.of === chosen) parts.push(objects(held.tree));
  if (history?.revisions.length) parts.push(html("h3", {}, "Revisions that passed validation"), table(history.revisions));
  document.querySelector("main")?.replaceChildren(...parts);
}

let [shown, chosen, asked, isAsking, due] = ["", "", "", false, 0];

/** They cost a read of each object, so they are asked for less often, and never waited for. @returns {Promise<void>} */
async function refreshObjects() {
  if (!chosen || isAsking || (asked === chosen && Date.now() < due)) return;
  const [of, began] = [chosen, Date.now()];
  [asked, isAsking] = [of, true];
  const tree = await fetch(`objects?${of}`).then((answer) => answer.json()).catch(() => undefined);
  [held, isAsking, due] = [tree && { of, tree }, false, Date.now() + Math.max(3000, 5 * (Date.now() - began))];
  await refresh();
}

/** @returns {Promise<void>} */
async function refresh() {
  /** @type {Data} */
  const data = await fetch(`data?${location.hash.slice(1)}`)
    .then((answer) => answer.json())
    .catch(() => ({ syncs: [], guard: [], problems: ["repot ui does not answer. After a restart, open the new URL that it prints."] }));
  chosen = data.chosen ?? "";
  refreshObjects();
  // A page that is drawn again loses the viewer's selection.
  const isMoving = [...(data.history?.timelines ?? []), ...(data.guardTimelines ?? [])].some((it) => !it.ended);
  const gist = JSON.stringify({ ...data, held, now: isMoving ? data.now : 0 });
  if (gist !== shown) show(data);
  shown = gist;
}

addEventListener("hashchange", refresh);
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
