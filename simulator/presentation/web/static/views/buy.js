// Compare and buy: pinned setups, and a buying search whose prices can be edited.

import { ask, cancel, showError } from "../api.js";
import { chart } from "../charts.js";
import { blocks, button, byId, card, element, notes, shareBar, whole } from "../dom.js";
import { bind, fill } from "../form.js";
import { change, checked, setup, state, withSetup } from "../state.js";

const MOST_PINS = 8;
const FIELDS = ["budget", "currency", "scope", "others"];
let answered = null; // the question that is on show, or is being searched
let items = {};

async function showPins() {
  const pins = state.pins ?? [];
  const hint = "Pin this setup, change a part, and pin it again.";
  if (!pins.length) return byId("pinned").replaceChildren(element("p", { className: "muted" }, hint));
  const answer = await ask("view", "pins", { pins });
  if (!answer) return byId("pinned").replaceChildren(button("Unpin all", () => change({ pins: [] })));
  byId("pinned").replaceChildren(...blocks(answer.blocks), shareBar(() => answer.share));
  [...byId("pinned").querySelectorAll("th")].slice(1).forEach((heading, n) => heading.append(
    button("Load", () => change(withSetup(pins[n])), "link"),
    button("Unpin", () => change({ pins: pins.filter((_, other) => other !== n) }), "link")));
}

async function pin() {
  await checked();
  const [pins, own] = [state.pins ?? [], setup()];
  if (pins.length >= MOST_PINS) return showError("view", "pins", `up to ${MOST_PINS} can be pinned`);
  if (await ask("view", "share", { setup: own })) change({ pins: [...pins, own] });
}

function showPrices() {
  const own = state.prices ?? {};
  const listed = { ...Object.fromEntries(Object.keys(own).map(item => [item, null])), ...items };
  for (const input of byId("prices").querySelectorAll("input")) {
    if (!(input.name in listed) && input !== document.activeElement) input.parentElement.remove();
  }
  for (const [item, price] of Object.entries(listed)) {
    const id = `price:${item}`;
    if (!byId(id)) {
      byId("prices").append(element("div", { className: "field" },
        element("label", { htmlFor: id }, item), element("input", { id, name: item, inputMode: "decimal" })));
      bind(id, text => ({ prices: Object.fromEntries(Object.entries({ ...state.prices, [item]: text }).filter(pair => pair[1])) }));
    }
    byId(id).placeholder = price === null ? "no price" : whole(price);
    fill(byId(id), own[item]);
  }
  byId("price-form").hidden = !byId("prices").childElementCount;
}

function showVerdict(answer) {
  const [verdict, ...rest] = answer.blocks;
  const lead = rest.splice(0, rest.findIndex(block => block.kind !== "line"));
  byId("buy-verdict").replaceChildren(
    element("div", { className: "card verdict" }, element("h2", {}, verdict.text), blocks(lead), notes(answer.warnings)),
    card("Speed against price", chart(answer.figure, "Speed against price")));
  byId("buy-details").replaceChildren(card("", blocks(rest)), shareBar(() => answer.share, answer.files));
  items = answer.items;
  showPrices();
}

async function search() {
  const question = {
    setup: setup(), budget: state.budget, currency: state.currency, scope: state.scope || "upgrade",
    others: [state.others ?? ""], prices: state.prices,
  };
  const asked = JSON.stringify(question);
  if (asked === answered) return;
  answered = asked;
  const shown = [byId("buy-verdict"), byId("buy-details")];
  shown.forEach(part => part.classList.add("outdated"));
  const answer = await ask("buy", "buy", question, "buy-progress");
  if (!answer) {
    if (answered === asked) answered = null;
    return;
  }
  shown.forEach(part => part.classList.remove("outdated"));
  showVerdict(answer);
}

export function show() {
  FIELDS.forEach(name => fill(byId(name), state[name]));
  showPins();
  showPrices();
  if (state.search) return search();
  cancel("buy");
  answered = null;
  ["buy-verdict", "buy-details"].forEach(id => byId(id).replaceChildren());
}

FIELDS.forEach(name => bind(name));
bind("buy-aim", workload => ({ workload }));
byId("pins").onclick = pin;
byId("buy-form").onsubmit = event => {
  event.preventDefault();
  change({ search: "yes" });
};
byId("price-form").onsubmit = event => {
  event.preventDefault();
  const item = byId("new-item").value.trim();
  if (!item) return;
  items = { [item]: null, ...items };
  showPrices();
  byId("new-item").value = "";
  byId(`price:${item}`).focus();
};
