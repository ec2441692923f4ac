// Tune it: sliders that move a marker along the curve, and the best flags in one click.

import { ask } from "../api.js";
import { colour, draw } from "../charts.js";
import { blocks, byId, code, element, notes, shareBar, whole } from "../dom.js";
import { bind } from "../form.js";
import { change, setup, state } from "../state.js";
import { headline } from "./headline.js";

const NAMES = ["placement", "ctx", "depth", "ram_mts"];
let [sliders, curve, marker] = [{}, null, null];
let [waiting, isAsking, plannedFlags] = [null, false, null];

const drawn = () => NAMES.includes(state.curve) ? state.curve : NAMES[0];

function overflows() {
  const edge = n => (curve.x[Math.max(n - 1, 0)] + curve.x[Math.min(n, curve.x.length - 1)]) / 2;
  const spans = [];
  curve.outcome.forEach((outcome, n) => {
    if (outcome !== curve.outcome[n - 1]) spans.push({ outcome, x0: edge(n) });
    spans.at(-1).x1 = edge(n + 1);
  });
  return spans.filter(span => span.outcome !== "ok");
}

function curveFigure() {
  const [accent, bad, spans] = [colour("accent"), colour("bad"), overflows()];
  const running = values => values.map((value, n) => curve.outcome[n] === "oom" ? null : value);
  const rows = curve.x.map((_, n) => n).filter(n => curve.outcome[n] !== "oom");
  const outline = (there, back) => [...rows.map(n => there[n]), ...rows.map(n => back[n]).reverse()];
  const isDrawn = marker.name === curve.name;
  return {
    data: [
      { x: outline(curve.x, curve.x), y: outline(curve.decode_high, curve.decode_low), fill: "toself", mode: "none", fillcolor: "rgba(86,180,233,.2)", hoverinfo: "skip" },
      { x: curve.x, y: running(curve.decode_tok_s), mode: "lines", line: { color: accent, width: 2.5 }, hovertemplate: "%{x:,}: %{y:.1f} tok/s<extra></extra>" },
      { x: isDrawn ? [marker.x] : [], y: [marker.y], mode: "markers", cliponaxis: false, hoverinfo: "skip", marker: { size: 15, color: "#e69f00", line: { color: colour("card"), width: 2 } } },
    ],
    layout: {
      height: 300, showlegend: false,
      xaxis: { title: { text: sliders[curve.name].label }, range: [curve.x[0], curve.x.at(-1)] },
      yaxis: { title: { text: "decode tok/s, with its 80% range" }, rangemode: "tozero" },
      shapes: spans.map(({ x0, x1 }) => ({ type: "rect", x0, x1, y0: 0, y1: 1, yref: "paper", fillcolor: bad, opacity: 0.13, line: { width: 0 } })),
      annotations: spans.map(({ x0, outcome }, n) => {
        const isLate = x0 - curve.x[0] > curve.x.at(-1) - x0;
        return { x: isLate ? spans[n].x1 : x0, y: 1, yref: "paper", yshift: -16 * n, xanchor: isLate ? "right" : "left", text: curve.outcomes[outcome], showarrow: false, font: { color: bad } };
      }),
    },
  };
}

function showValue(name, value) {
  byId(`value-${name}`).textContent = whole(value);
  byId(`slider-${name}`).ariaValueText = whole(value);
}

function showAnswer(answer, name, value) {
  const { prediction } = answer;
  if (answer.sliders) {
    [sliders, curve] = [answer.sliders, answer.curve];
    for (const own of NAMES) {
      byId(`label-${own}`).textContent = sliders[own].label;
      byId(`slider-${own}`).parentElement.classList.toggle("drawn", own === name);
      Object.assign(byId(`slider-${own}`), { max: sliders[own].stops.length - 1, disabled: sliders[own].stops.length < 2 });
      byId(`slider-${own}`).value = sliders[own].stops.indexOf(sliders[own].value);
      showValue(own, sliders[own].value);
    }
  }
  marker = { name, x: value ?? sliders[name].value, y: prediction.outcome === "oom" ? 0 : prediction.decode.tok_s };
  byId("tune-headline").replaceChildren(headline(prediction, true));
  byId("tune-command").replaceChildren(code(answer.command ?? prediction.flags));
  byId("tune-notes").replaceChildren(...notes(prediction.warnings));
  if (state.flags !== plannedFlags) byId("plan-answer").replaceChildren();
  draw(byId("curve"), curveFigure);
}

/** One request at a time. Of the moves made meanwhile, only each slider's last is sent. */
async function move(name, value, isReleased) {
  waiting = new Map([...waiting ?? [], [name, { value, isReleased }]]);
  if (isAsking) return;
  isAsking = true;
  while (waiting.size) {
    const [[moved, asked]] = waiting;
    waiting.delete(moved);
    const answer = await ask("view", "tune", { setup: setup(), moved, value: asked.value });
    if (!answer) {
      waiting.clear();
      break;
    }
    showAnswer(answer, moved, asked.value);
    change({ ...answer.changes, curve: moved }, { isDragging: !asked.isReleased || waiting.size > 0 });
  }
  isAsking = false;
}

/** A slider's curve is drawn as soon as it is touched, and holds while it moves. */
async function drawCurveOf(name) {
  if (curve?.name === name) return;
  const answer = await ask("curve", "tune", { setup: setup(), curve: name });
  if (!answer) return;
  curve = answer.curve;
  if (marker.name !== name) marker = { ...marker, name, x: answer.sliders[name].value };
  NAMES.forEach(own => byId(`slider-${own}`).parentElement.classList.toggle("drawn", own === name));
  draw(byId("curve"), curveFigure);
}

function slider(name) {
  const input = element("input", { type: "range", id: `slider-${name}`, min: 0, disabled: true });
  const moving = isReleased => () => {
    const value = sliders[name].stops[input.value];
    showValue(name, value);
    move(name, value, isReleased);
  };
  Object.assign(input, { oninput: moving(false), onchange: moving(true) });
  input.onfocus = input.onpointerdown = () => drawCurveOf(name);
  return element("div", { className: "slider" },
    element("label", { htmlFor: input.id }, element("span", { id: `label-${name}` }), element("b", { id: `value-${name}` })),
    input);
}

async function takeBest() {
  const before = JSON.stringify(setup());
  const answer = await ask("plan", "plan", { setup: setup() }, "plan-progress");
  if (!answer || JSON.stringify(setup()) !== before) return;
  change(answer.changes);
  plannedFlags = state.flags;
  byId("plan-answer").replaceChildren(
    ...notes(answer.advice),
    element("details", {}, element("summary", {}, "The whole plan, with its alternatives"), blocks(answer.blocks)));
}

export async function show() {
  const answer = await ask("view", "tune", { setup: setup(), curve: drawn() });
  if (answer) showAnswer(answer, answer.curve.name);
}

byId("sliders").append(...NAMES.map(slider));
byId("take-best").onclick = takeBest;
byId("tune-share").append(shareBar(async () => (await ask("share", "share", { setup: setup() }))?.share));
bind("aim", workload => ({ workload }));
