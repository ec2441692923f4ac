// Figures in the page's own colours, at the page's own width. Legends are text, so that they wrap.

import { element } from "./dom.js";

const MOST_HEIGHT = 380;
const sources = new WeakMap();
let loading;

export const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** Plotly is large, and most answers can be read before it arrives. */
const loaded = () => loading ??= new Promise(onload => {
  document.head.append(element("script", { src: "plotly.min.js", onload, onerror: () => { loading = null; } }));
});

function themed(layout) {
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true, fixedrange: true };
  const template = { layout: {
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", xaxis: axis, yaxis: axis,
    font: { color: colour("text"), family: "system-ui, sans-serif", size: innerWidth < 700 ? 10 : 12 },
  } };
  const margin = { l: 10, r: 14, b: 10, t: Math.max((layout.margin?.t ?? 0) - 45, 14) };
  const inOurInk = JSON.parse(JSON.stringify(layout).replaceAll("#222222", colour("text")));
  return { ...inOurInk, title: undefined, showlegend: false, height: Math.min(layout.height, MOST_HEIGHT), template, margin };
}

/** `source` gives the figure, and is asked again when the colours or the width change. */
export async function draw(holder, source = sources.get(holder)) {
  sources.set(holder, source);
  if (!source || !holder.checkVisibility()) return;
  await loaded();
  if (!holder.checkVisibility()) return;
  const { data, layout } = sources.get(holder)();
  Plotly.react(holder, structuredClone(data), { ...themed(layout), width: holder.offsetWidth }, { displayModeBar: false });
}

const unescaped = text => text.replaceAll("&lt;", "<").replaceAll("&gt;", ">").replaceAll("&amp;", "&");

function legend(traces) {
  return element("div", { className: "key muted" }, traces.filter(trace => trace.name && trace.showlegend !== false).map(trace => {
    const swatch = element("i");
    swatch.style.background = trace.marker?.color ?? trace.line?.color ?? trace.colorscale?.[0][1];
    return element("span", {}, swatch, unescaped(trace.name));
  }));
}

export function chart(figure) {
  const holder = element("div", { className: "chart", role: "img", ariaLabel: figure.layout.title.text });
  holder.style.minHeight = `${Math.min(figure.layout.height, MOST_HEIGHT)}px`;
  sources.set(holder, () => figure);
  return element("div", {}, holder, legend(figure.data));
}

export function drawWithin(part) {
  for (const holder of part.querySelectorAll(".chart")) draw(holder);
}

export const redrawAll = () => drawWithin(document);

addEventListener("resize", redrawAll);
