// Draw the cards of an answer. The focus and the open folds outlast a redrawing.

import { chart, drawWithin } from "./charts.js";
import { button, byId, copy, download, element } from "./dom.js";
import { change } from "./state.js";

const USES = ["weights", "context", "compute", "overhead"];
const FOCUSABLE = "button, summary, a";
const opened = new Set(); // the titles of folds

const gib = mib => (mib / 1024).toFixed(1);
const link = (href, text) => element("a", { href, target: "_blank", rel: "noreferrer" }, text);
const titled = (title, ...nodes) => [title && element("h3", {}, title), ...nodes];

/** Backticks mark code, and angle brackets a source's address. */
const marked = text => text.split(/(`[^`]*`|<https?:[^>]*>)/).map((piece, n) => {
  if (n % 2 === 0) return piece;
  if (piece[0] === "`") return element("code", {}, piece.slice(1, -1));
  return link(piece.slice(1, -1), "source");
});

/** On a phone, each row of a wide table becomes a list, with the headings beside the cells. */
function table({ title, columns, rows, numeric }) {
  const cell = tag => (text, n) => {
    const made = element(tag, { className: numeric[n] ? "number" : "" }, text);
    made.dataset.heading = columns[n];
    return made;
  };
  const row = cells => element("tr", { className: cells.some(text => text.endsWith("(pick)")) ? "pick" : "" }, cells.map(cell("td")));
  return titled(title, element("div", { className: "scroll" }, element("table", { className: columns.length > 3 ? "wide" : "" },
    element("thead", {}, element("tr", {}, columns.map(cell("th")))),
    element("tbody", {}, rows.map(row)))));
}

function device([name, capacity, sizes]) {
  const total = USES.reduce((sum, use) => sum + sizes[use], 0);
  const scale = Math.max(total, capacity ?? 0);
  const piece = (className, mib) => {
    const made = element("span", { className, title: `${className}: ${gib(mib)} GiB` });
    made.style.width = `${100 * mib / scale}%`;
    return made;
  };
  return element("div", { className: "device" },
    element("div", { className: "heading" },
      element("span", {}, name),
      element("span", { className: "muted" }, capacity ? `${gib(total)} of ${gib(capacity)} GiB` : `${gib(total)} GiB`)),
    element("div", { className: "bar" },
      USES.map(use => piece(use, sizes[use])),
      capacity > 0 && scale > capacity && piece("beyond", scale - capacity)));
}

function fold({ title, parts }) {
  const made = element("details", { open: opened.has(title) }, element("summary", {}, title), drawn(parts));
  made.ontoggle = () => {
    opened[made.open ? "add" : "delete"](title);
    drawWithin(made);
  };
  return made;
}

const PARTS = {
  verdict: ({ text, tone }) => element("h2", { className: `${tone} ${text.length > 45 ? "long" : ""}` }, text),
  line: ({ text, strong }) => element(strong ? "h3" : "p", {}, marked(text)),
  remark: ({ text, tone }) => element("p", { className: tone === "muted" ? tone : `note ${tone}` }, marked(text)),
  notes: ({ title, lines }) => titled(title, element("ul", {}, lines.map(line => element("li", {}, marked(line))))),
  code: ({ text }) => /^https:\S+$/.test(text)
    ? element("p", {}, link(text, text))
    : element("div", { className: "code" }, element("pre", {}, text), button("Copy", () => copy(text))),
  figures: ({ items, are_unreal: areUnreal }) => element("dl", { className: `figures ${areUnreal ? "unreal" : ""}` },
    items.map(([name, value, unit, range]) => element("div", {},
      element("dt", {}, name),
      element("dd", {}, element("b", {}, value), ` ${unit}`, element("div", {}, range))))),
  actions: ({ buttons, is_main: isMain }) => element("div", { className: "buttons" },
    Object.entries(buttons).map(([label, changes], n) => button(label, () => change(changes), isMain && !n ? "primary" : ""))),
  bars: ({ devices }) => [
    devices.map(device),
    element("div", { className: "key muted" }, USES.map(use => element("span", {}, element("i", { className: use }), use)))],
  chart: ({ figure }) => titled(figure.layout.title.text, chart(figure)),
  share: ({ texts, files }) => element("div", { className: "buttons share" },
    element("span", { className: "muted" }, "Copy as"),
    Object.entries(texts).map(([name, text]) => button(name, () => copy(text))),
    Object.entries(files).map(([name, text]) => button(`Save ${name}`, () => download(name, text)))),
  table,
  fold,
};

const drawn = parts => parts.flatMap(part => PARTS[part.kind](part));

export function showCards(holder, cards = []) {
  const focused = holder.contains(document.activeElement) && document.activeElement;
  const alike = () => [...holder.querySelectorAll(FOCUSABLE)].filter(one => one.textContent === focused.textContent);
  const position = focused && alike().indexOf(focused);
  holder.querySelectorAll(".js-plotly-plot").forEach(plot => Plotly.purge(plot));
  holder.replaceChildren(...cards.map(parts => {
    const className = parts[0].kind === "verdict" ? `card verdict ${parts[0].tone}` : "card";
    return element("div", { className }, drawn(parts));
  }));
  if (focused) (alike()[position] ?? byId("main")).focus({ preventScroll: true });
  if (cards[0]?.[0].kind === "verdict") byId("announcement").textContent = cards[0][0].text;
  drawWithin(holder);
}
