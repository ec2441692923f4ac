// A text field that searches a catalogue. Anything else can be typed too.

import { element } from "./dom.js";

const MOST_SHOWN = 60;
const BEFORE_THE_NAME = /^(.* \+ )?(\dx )?/; // as in "RTX 3090 + 2x P40"
const plain = text => text.toLowerCase().replace(/[^a-z0-9]/g, "");

export function searchable(input, names) {
  const list = element("ul", { role: "listbox", id: `${input.id}-list`, hidden: true, tabIndex: -1, ariaLabel: "Matches" });
  let active = -1;
  let isTyping = false;
  Object.assign(input, { role: "combobox", ariaAutoComplete: "list", ariaExpanded: "false", spellcheck: false });
  input.setAttribute("aria-controls", list.id);
  input.after(list);

  function activate(index) {
    active = index;
    [...list.children].forEach((option, n) => { option.ariaSelected = String(n === index); });
    list.children[index]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", list.children[index]?.id ?? "");
  }

  function show(matches) {
    list.replaceChildren(...matches.map((name, n) => element("li", { role: "option", id: `${list.id}-${n}` }, name)));
    list.hidden = !matches.length;
    input.ariaExpanded = String(!list.hidden);
    activate(-1);
  }

  function search(text) {
    const words = text.replace(BEFORE_THE_NAME, "").split(/\s+/).map(plain);
    show(names().filter(name => words.every(word => plain(name).includes(word))).slice(0, MOST_SHOWN));
  }

  function choose(option) {
    input.value = input.value.match(BEFORE_THE_NAME)[0] + option.textContent;
    show([]);
    input.dispatchEvent(new Event("change", { bubbles: true }));
  }

  input.addEventListener("input", () => {
    isTyping = true;
    search(input.value);
  });
  input.addEventListener("change", () => { isTyping = false; });
  input.addEventListener("click", () => search(""));
  input.addEventListener("blur", () => show([]));
  input.addEventListener("keydown", event => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      if (list.hidden) search(isTyping ? input.value : "");
      activate(Math.min(Math.max(active + step, 0), list.children.length - 1));
    } else if (event.key === "Enter" && active >= 0) {
      event.preventDefault();
      choose(list.children[active]);
    } else if (event.key === "Escape" || event.key === "Enter") {
      show([]);
    }
  });
  list.addEventListener("mousedown", event => {
    event.preventDefault(); // or the field would lose the focus first
    if (event.target.role === "option") choose(event.target);
  });
}
