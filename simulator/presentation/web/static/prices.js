// A field for each price that decides the ranking, and for any other that the user adds.

import { byId, element, whole } from "./dom.js";
import { bind, showField } from "./form.js";
import { change, state } from "./state.js";

let items = {}; // by name, the price that was used, or null

export function showPrices(answered = items) {
  items = answered;
  const listed = [...new Set([...Object.keys(state.prices ?? {}), ...Object.keys(items)])];
  for (const input of byId("prices").querySelectorAll("input")) {
    if (!listed.includes(input.name) && input !== document.activeElement) input.parentElement.remove();
  }
  for (const item of listed) {
    const id = `price:${item}`;
    if (!byId(id)) {
      const input = element("input", { id, name: item, inputMode: "decimal" });
      input.dataset.field = "";
      byId("prices").append(element("div", { className: "field" }, element("label", { htmlFor: id }, item), input));
      bind(input);
    }
    byId(id).placeholder = items[item] && !state.prices?.[item] ? whole(items[item]) : "no price";
    showField(byId(id));
  }
}

byId("new-item").addEventListener("change", ({ target }) => {
  const item = target.value.trim();
  if (!item) return;
  target.value = "";
  change({ prices: { [item]: "", ...state.prices } });
  byId(`price:${item}`).focus();
});
