// Figures in the page's own colours, at the page's own width.

import { element } from "./dom.js";

const sources = new WeakMap();
const isNarrow = () => innerWidth < 700;

export const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function themed(layout) {
  const own = { ...structuredClone(layout), title: undefined };
  const axis = { gridcolor: colour("line"), zerolinecolor: colour("line"), automargin: true, fixedrange: true };
  own.template = { layout: {
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", xaxis: axis, yaxis: axis,
    font: { color: colour("text"), family: "system-ui, sans-serif", size: isNarrow() ? 10 : 12 },
  } };
  own.margin = { l: 10, r: 10, b: 10, t: Math.max((layout.margin?.t ?? 0) - 45, 10) };
  own.legend = { orientation: "h", x: 0, y: 0, xref: "container", yref: "container", yanchor: "bottom", ...layout.legend };
  return own;
}

/** `source` gives the figure, and is asked again when the colours or the width change. */
export function draw(holder, source) {
  sources.set(holder, source);
  if (!holder.offsetWidth) return;
  const { data, layout } = source();
  Plotly.react(holder, structuredClone(data), { ...themed(layout), width: holder.offsetWidth }, { displayModeBar: false });
}

export function chart(figure, label) {
  const holder = element("div", { className: "chart", role: "img", ariaLabel: label });
  holder.style.minHeight = `${figure.layout.height}px`;
  requestAnimationFrame(() => draw(holder, () => figure));
  return holder;
}

export function redrawAll() {
  for (const holder of document.querySelectorAll(".chart")) {
    if (sources.has(holder)) draw(holder, sources.get(holder));
  }
}

addEventListener("resize", redrawAll);
