// @ts-check
// Draws one migration: its Services' endpoints, a lane for each pod and claim, and its steps.

import { commit, html, moment, span, svg } from "./dom.js";

/**
 * @typedef {{at: number, pods: Record<string, {id: string, ready: boolean, leads?: boolean}>,
 *   claims: Record<string, string>, endpoints: Record<string, number>, moves?: Record<string, string>}} Sample
 * @typedef {{object: string, words: string, done: number | null}} Step
 * @typedef {{revision?: string, workloads: string[], steps: Step[], samples: Sample[], ended: number | null, undone: boolean, wait?: string}} Timeline
 * @typedef {{from: number, to: number, value: string}} Stretch
 */

const [WIDTH, LEFT, LANE, CHART] = [920, 170, 24, 64];
/** In any other stage of its move, a replica is down. @type {Record<string, string>} */
const MOVE_STYLES = { "to move": "claim", "warm copy": "original", "copied warm": "original", "in place": "grown" };

/** @type {(samples: Sample[], part: "pods" | "claims" | "endpoints" | "moves") => string[]} */
const names = (samples, part) =>
  [...new Set(samples.flatMap((it) => Object.keys(it[part] ?? {})))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));

/** @type {(timeline: Timeline, now: number) => SVGElement} */
function chart({ samples, steps, ended }, now) {
  const start = samples[0].at;
  // The last sample needs some room to be seen.
  const length = Math.max((ended ?? now) - start, 100) * (ended ? 1.06 : 1);
  /** @type {(at: number) => number} */
  const x = (at) => LEFT + (Math.max(at - start, 0) / length) * (WIDTH - LEFT);

  /** @type {(read: (sample: Sample) => string) => Stretch[]} */
  const stretches = (read) => {
    const changes = samples.filter((it, index) => index === 0 || read(it) !== read(samples[index - 1]));
    return changes.map((it, index) => ({ from: x(it.at), to: changes[index + 1] ? x(changes[index + 1].at) : WIDTH, value: read(it) }));
  };

  /** @type {SVGElement[]} */
  const shapes = [];
  let y = 6;
  /** @type {(text: string, middle: number) => void} */
  const label = (text, middle) => {
    shapes.push(svg("text", { x: 0, y: middle + 4 }, text.length > 24 ? `…${text.slice(-23)}` : text, svg("title", {}, text)));
  };
  /** @type {(stretch: Stretch, style: string, text: string) => void} */
  const bar = ({ from, to }, style, text) => {
    shapes.push(svg("rect", { class: style, x: from, y, width: Math.max(to - from - 1, 1), height: LANE - 6, rx: 3 }, svg("title", {}, text)));
    if (to - from > 7 * text.length + 10) shapes.push(svg("text", { class: "inside", x: from + 6, y: y + 13 }, text));
  };

  for (const name of names(samples, "endpoints")) {
    const counts = stretches((it) => String(it.endpoints[name] ?? 0));
    const most = Math.max(1, ...counts.map((it) => Number(it.value)));
    /** @type {(count: string) => number} */
    const level = (count) => y + CHART - (Number(count) / most) * (CHART - 14);
    const line = counts.map((it) => `${it.from},${level(it.value)} ${it.to},${level(it.value)}`).join(" ");
    label(`${name} endpoints`, y + CHART / 2);
    shapes.push(svg("polygon", { class: "area", points: `${LEFT},${y + CHART} ${line} ${WIDTH},${y + CHART}` }), svg("polyline", { class: "line", points: line }));
    for (const it of counts.filter((it) => it.to - it.from > 12)) shapes.push(svg("text", { x: it.from + 3, y: level(it.value) - 4 }, it.value));
    y += CHART + 16;
  }
  for (const name of names(samples, "pods")) {
    /** @type {(sample: Sample) => string} */
    const state = ({ pods }) => (!pods[name] ? "" : !pods[name].ready ? "down" : pods[name].id === samples[0].pods[name]?.id ? "original" : "restarted");
    label(name, y + LANE / 2 - 3);
    for (const it of stretches(state).filter((it) => it.value)) bar(it, it.value, it.value === "down" ? "not ready" : it.value);
    for (const { from, to } of stretches((it) => (it.pods[name]?.leads ? "leads" : "")).filter((it) => it.value)) {
      shapes.push(svg("line", { class: "leader", x1: from, x2: to, y1: y + LANE - 7.5, y2: y + LANE - 7.5 }, svg("title", {}, `${name} leads`)));
      if (to - from > 150) shapes.push(svg("text", { class: "inside", x: to - 54, y: y + 13 }, "★ leader"));
    }
    y += LANE;
  }
  y += 10;
  for (const name of names(samples, "claims")) {
    label(name, y + LANE / 2 - 3);
    for (const it of stretches((it) => it.claims[name] ?? "").filter((it) => it.value && it.value !== "0")) {
      bar(it, it.value === samples[0].claims[name] ? "claim" : "grown", it.value);
    }
    y += LANE;
  }
  for (const name of names(samples, "moves")) {
    label(`${name} data`, y + LANE / 2 - 3);
    for (const it of stretches((it) => it.moves?.[name] ?? "").filter((it) => it.value)) {
      bar(it, MOVE_STYLES[it.value] ?? "down", it.value);
    }
    y += LANE;
  }
  label("steps", y + 12);
  shapes.push(svg("line", { class: "axis", x1: LEFT, x2: WIDTH, y1: y + 12, y2: y + 12 }));
  for (const step of steps) {
    if (step.done) shapes.push(svg("circle", { class: "mark", cx: Math.min(x(step.done), WIDTH - 4), cy: y + 12, r: 4 }, svg("title", {}, `${step.object}: ${step.words}`)));
  }
  for (const part of [0, 0.25, 0.5, 0.75]) shapes.push(svg("text", { class: "tick", x: x(start + part * length), y: y + 32 }, span(part * length)));
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${y + 38}`, role: "img", "aria-label": "Endpoints, pods and claims over time" }, ...shapes);
}

/** @type {(timeline: Timeline, now: number) => HTMLElement} */
export function migration(timeline, now) {
  const { workloads, samples, steps, ended, undone, wait } = timeline;
  const start = samples[0]?.at ?? now;
  const next = steps.find((it) => !it.done);
  const items = steps.map((step) =>
    html("li", { class: step.done ? "done" : step === next && !ended ? "next" : "quiet" },
      step.words, " ", html("small", {}, step.object.replace(/ .*\//, " "), step.done ? `, ${span(Math.max(step.done - start, 0))}` : "")));
  const state = !ended ? (undone ? "being undone" : samples.length > 0 ? "under way" : "not begun") : next ? "overtaken" : `${undone ? "undone" : "done"} in ${span(ended - start)}`;
  return html("section", { class: "card" },
    html("h3", {}, workloads.join(", "), " ", commit(timeline.revision), " ", html("small", {}, samples.length > 0 ? `${state}, from ${moment(start)}` : state)),
    !ended && wait && html("p", { class: "message" }, `Waiting: ${wait}`),
    samples.length > 0 && chart(timeline, now),
    html("ol", {}, ...items));
}
