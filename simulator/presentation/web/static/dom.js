// Elements are built from text nodes alone, so whatever a user typed stays text.

export const byId = id => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(2).filter(child => child || child === 0));
  return made;
}

export const card = (title, ...children) =>
  element("div", { className: "card" }, title && element("h2", {}, title), ...children);

export const button = (text, onclick, className = "") =>
  element("button", { type: "button", className, onclick }, text);

export const notes = (lines = [], tone = "warning") =>
  lines.map(line => element("p", { className: `note ${tone}` }, line));

export const whole = value => Math.round(value).toLocaleString("en");

export function figure(value) {
  return value >= 99.95 ? whole(value) : value.toFixed(value >= 9.995 ? 1 : 2);
}

let toastTimer;

export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 2500);
}

export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch { // there is no clipboard API over plain HTTP
    const [focused, holder] = [document.activeElement, element("textarea", { value: text, className: "skip" })];
    document.body.append(holder);
    holder.select();
    const isCopied = document.execCommand("copy");
    holder.remove();
    focused.focus();
    if (!isCopied) return toast("The browser does not allow copying");
  }
  toast("Copied");
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 1000);
}

export const code = text =>
  element("div", { className: "code" }, element("pre", {}, text), button("Copy", () => copy(text), "link"));

/** `find` gives the texts, or a promise of them. */
export function shareBar(find, files = {}) {
  const kinds = { markdown: "Markdown", command: "moesim command", python: "Python" };
  const copying = kind => async () => {
    const texts = await find();
    if (texts) copy(texts[kind]);
  };
  return element("div", { className: "share" },
    element("span", { className: "muted" }, "Copy as"),
    Object.entries(kinds).map(([kind, name]) => button(name, copying(kind))),
    Object.entries(files).map(([name, text]) => button(`Save ${name}`, () => download(name, text))));
}

const withCode = text => text.split("`").map((part, n) => n % 2 ? element("code", {}, part) : part);

function table({ columns, rows, numeric, title }) {
  const row = (tag, cells) => element("tr", { className: cells[0].endsWith("(pick)") ? "pick" : "" },
    cells.map((cell, n) => element(tag, { className: numeric[n] ? "number" : "" }, cell)));
  return element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: title || "Table" },
    element("table", {},
      element("thead", {}, row("th", columns)),
      element("tbody", {}, rows.map(cells => row("td", cells)))));
}

const BLOCKS = {
  line: block => element(block.strong ? "h3" : "p", {}, withCode(block.text)),
  code: block => code(block.text),
  notes: block => element("ul", {}, block.lines.map(line => element("li", {}, withCode(line)))),
  table,
};

/** The pieces of a report, as the command line prints them. */
export function blocks(listed) {
  return listed.flatMap(block => [block.title && element("h3", {}, block.title), BLOCKS[block.kind](block)]).filter(Boolean);
}
