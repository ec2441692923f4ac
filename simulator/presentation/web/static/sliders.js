// The sliders, and the curve along the one that was last touched. A move is a change of the state.

import { colour, draw } from "./charts.js";
import { byId, element, whole } from "./dom.js";
import { amend, change, state, tuned, view } from "./state.js";

const NAMES = ["placement", "hot", "ctx", "depth", "ram_mts"];
const SIDEWAYS_PX = 8;
let [sliders, curve, marker] = [{}, null, null];
let held = null; // the slider that a pointer is on

export const isDragging = () => Boolean(held);
const valueOf = name => state.moves?.[name] ?? sliders[name].home;
const drawn = () => state.curve in sliders ? state.curve : Object.keys(sliders)[0] ?? "placement";

/** A curve holds while only its own slider moves. */
const curveKey = name => JSON.stringify([name, { ...tuned(), moves: { ...state.moves, [name]: undefined } }]);

export function curveWanted() {
  const name = curve ? drawn() : NAMES.find(one => one === state.curve) ?? "placement";
  return view() === "tune" && curve?.key !== curveKey(name) ? name : undefined;
}

function overflows({ points }) {
  const edge = n => (points[Math.max(n - 1, 0)].x + points[Math.min(n, points.length - 1)].x) / 2;
  const spans = [];
  points.forEach(({ problem }, n) => {
    if (!n || problem !== points[n - 1].problem) spans.push({ problem, x0: edge(n) });
    spans.at(-1).x1 = edge(n + 1);
  });
  return spans.filter(span => span.problem);
}

function curveFigure() {
  const [{ points }, spans, bad] = [curve, overflows(curve), colour("bad")];
  const running = points.filter(point => point.tok_s);
  const [first, last, back] = [points[0].x, points.at(-1).x, running.toReversed()];
  return {
    data: [
      { x: [...running, ...back].map(p => p.x), y: [...running.map(p => p.high), ...back.map(p => p.low)], fill: "toself", mode: "none", fillcolor: "rgba(86,180,233,.2)", hoverinfo: "skip" },
      { x: points.map(p => p.x), y: points.map(p => p.tok_s ?? null), mode: "lines", line: { color: colour("accent"), width: 2.5 }, hovertemplate: "%{x:,}: %{y:.1f} tok/s<extra></extra>" },
      { x: [marker.x], y: [marker.y ?? 0], mode: "markers", cliponaxis: false, hoverinfo: "skip", marker: { size: 15, color: "#e69f00", line: { color: colour("card"), width: 2 } } },
    ],
    layout: {
      height: 260,
      xaxis: { title: { text: curve.label }, range: [first, last] },
      yaxis: { title: { text: "decode tok/s (80% range)" }, rangemode: "tozero" },
      shapes: spans.map(({ x0, x1 }) => ({ type: "rect", x0, x1, y0: 0, y1: 1, yref: "paper", fillcolor: bad, opacity: 0.13, line: { width: 0 } })),
      annotations: spans.map(({ x0, x1, problem }, n) => {
        const isLate = x0 - first > last - x1;
        return { x: isLate ? x1 : x0, y: 1, yref: "paper", yshift: -16 * n, xanchor: isLate ? "right" : "left", text: problem, showarrow: false, font: { color: bad } };
      }),
    },
  };
}

/** Take in an answer. `keys` were noted when its question was sent. */
export function showTuning(answer, keys) {
  if (!keys) [sliders, curve] = [{}, null];
  if (answer.curve) {
    sliders = answer.sliders;
    curve = { ...answer.curve, label: sliders[answer.curve.name].label, key: keys.curves[answer.curve.name] };
    byId("spending").hidden = !answer.can_be_hot;
  }
  byId("tuning").hidden = !curve;
  showSliders();
  if (!curve) return;
  marker = { x: keys.moves[curve.name] ?? sliders[curve.name].home, y: answer.tok_s };
  draw(byId("curve"), curveFigure);
}

export const tuningKeys = () => ({ moves: state.moves ?? {}, curves: Object.fromEntries(NAMES.map(name => [name, curveKey(name)])) });

export function showSliders() {
  byId("blocks").checked = !state.hot;
  byId("hot").checked = Boolean(state.hot);
  byId("trace-field").hidden = !state.hot || !(view() === "tune" || view() === "run" && state.trace);
  byId("trace-name").textContent = state.trace ? `Routing from ${state.trace}.` : "Routing is the model's usual one.";
  byId("drop-trace").hidden = !state.trace;
  for (const name of NAMES) {
    const input = byId(`slider-${name}`);
    input.parentElement.hidden = !(name in sliders);
    if (!(name in sliders)) continue;
    const [{ label, stops }, value] = [sliders[name], valueOf(name)];
    input.parentElement.classList.toggle("drawn", name === drawn());
    byId(`label-${name}`).textContent = label;
    byId(`value-${name}`).textContent = input.ariaValueText = whole(value);
    input.max = stops.length - 1;
    input.value = stops.findLastIndex(stop => stop <= value);
  }
}

function move(name) {
  const value = sliders[name].stops[byId(`slider-${name}`).value];
  const { [name]: _, ...others } = state.moves ?? {};
  change({ curve: name, moves: value === sliders[name].home ? others : { ...others, [name]: value } }, name);
}

/** A finger may only be scrolling past, so it counts once it moves sideways or lifts. */
function slider(name) {
  const input = element("input", { type: "range", id: `slider-${name}`, min: 0 });
  input.oninput = () => held?.isUnsure || move(name);
  input.onpointerdown = event => { held = { x: event.clientX, isUnsure: event.pointerType === "touch" }; };
  input.onpointermove = event => {
    if (held && Math.abs(event.clientX - held.x) > SIDEWAYS_PX) held.isUnsure = false;
  };
  input.onpointerup = () => {
    held = null;
    move(name);
  };
  input.onpointercancel = () => {
    held = null;
    showSliders();
  };
  input.onfocus = () => {
    if (held || drawn() === name) return;
    amend({ curve: name });
    change({}, name);
  };
  return element("div", { className: "slider", hidden: true },
    element("label", { htmlFor: input.id }, element("span", { id: `label-${name}` }), element("b", { id: `value-${name}` })),
    input);
}

byId("sliders").append(...NAMES.map(slider));
byId("blocks").onchange = () => change({ hot: "", curve: "" });
byId("hot").onchange = () => change({ hot: "yes", curve: "" });
byId("drop-trace").onclick = () => {
  byId("trace").focus();
  change({ trace: "", trace_id: "" });
};
