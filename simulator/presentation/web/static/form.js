// The fields. Each shows a value of the state, and below it what the server took that for.

import { ask } from "./api.js";
import { byId, element, sentence } from "./dom.js";
import { searchable } from "./search.js";
import { VIEWS, amend, change, state, typed, view } from "./state.js";

const LABELS = { moves: "the sliders", own: "your own flags", trace: "the trace", hot: "hot experts" };
const isNarrow = matchMedia("(max-width: 56rem)");
const written = new WeakMap();
let catalogue = {};
let reading = { key: null, echoes: {}, choices: {}, idle: ["memory", "backend", "pcie"] };
let isPasted = false; // The flags are new, so their model and program are yet to fill the form.
let refusals = {}; // of files, by field

const inputs = () => [...document.querySelectorAll("[data-field]")];
const valueOf = ({ id }) => (id.startsWith("price:") ? state.prices?.[id.slice(6)] : state[id]) ?? "";
const keyOf = field => field.startsWith("price:") ? "prices" : field;
const asked = () => ({ ...typed(), has_model: view() !== "recommend" });
const isUsed = field => VIEWS[view()].includes(keyOf(field)) && !reading.idle.includes(field)
  && !(view() === "buy" && state.scope === "new" && byId(field)?.closest("#machine"));

export const labelOf = field => LABELS[field] ?? byId(field)?.labels?.[0]?.textContent;
export const isRead = () => !isPasted && reading.key === JSON.stringify(asked());
export const isEditing = () => inputs().some(input => input.checkVisibility() && input.value !== valueOf(input));
export const faults = () => view() === "compare" ? [] : Object.keys(reading.echoes).filter(field => reading.echoes[field].error && isUsed(field));

export async function readForm(signal) {
  while (!isRead()) {
    const [sent, wasPasted] = [asked(), isPasted];
    const answer = await ask("form", { ...sent, is_pasted: wasPasted }, { signal });
    if (JSON.stringify(sent) !== JSON.stringify(asked())) continue;
    amend(answer.changes);
    isPasted = false;
    reading = { ...answer, key: JSON.stringify(asked()) };
    showForm();
    for (const field of faults()) reveal(byId(field));
  }
}

function reveal(input) {
  for (let fold = input; (fold = fold?.parentElement.closest("details"));) fold.open = true;
}

/** Say beside a field why a file was not taken. That stands until the next change. */
export function refuse(field, message) {
  refusals = { [field]: { error: message } };
  showEcho(byId(field), refusals[field]);
  reveal(byId(field));
}

function showEcho(input, { text, error, warnings = [] } = {}) {
  const id = `${input.id}-echo`.replaceAll(" ", "_");
  if (!byId(id)) input.closest(".field").append(element("div", { id, className: "echo" }));
  input.setAttribute("aria-describedby", id);
  input.ariaInvalid = error ? "true" : null;
  const lines = [element("span", { className: error ? "error" : "" }, error ? sentence(error) : text)];
  byId(id).replaceChildren(...lines, ...warnings.map(line => element("p", { className: "note warning" }, line)));
}

function showChoices(select) {
  const offered = { ...reading.choices[select.id] ?? JSON.parse(select.dataset.choices ?? "{}") };
  offered[valueOf(select)] ??= valueOf(select);
  if (select.offered === JSON.stringify(offered)) return;
  select.offered = JSON.stringify(offered);
  select.replaceChildren(...Object.entries(offered).map(([value, label]) => new Option(label, value)));
}

/** Text that is being typed stays, until the state itself has another value or is restored. */
export function showField(input, isRestored) {
  const [field, value, isSelect] = [input.id, valueOf(input), input.tagName === "SELECT"];
  if (isSelect) showChoices(input);
  if (isSelect || isRestored || written.get(input) !== value) input.value = value;
  const fold = input.closest("details:not(#setup)"); // Nothing that is in force starts out of sight.
  if (fold && value && written.get(input) !== value) fold.open = true;
  written.set(input, value);
  const echo = reading.echoes[field];
  const isOfThisValue = isRead() || input.echoed === value;
  if (isRead()) input.echoed = value;
  showEcho(input, refusals[field] ?? (isOfThisValue && (value || echo?.error) ? echo : {}));
  const isPointless = { entry: !reading.choices.entry, own: !state.flags && !value, calibration: !value }[field];
  input.closest(".field").hidden = !isUsed(field) || Boolean(isPointless);
}

export function showForm(isRestored) {
  if (isRestored) isPasted = false;
  for (const input of inputs()) showField(input, isRestored);
  refusals = {};
  document.body.classList.toggle("unread", !isRead());
  for (const group of document.querySelectorAll("#setup fieldset, #setup details")) {
    group.hidden = !group.querySelector(".field:not([hidden])");
  }
  const named = ["model", "gpu", "memory", "ram"].filter(isUsed).map(field => state[field]);
  byId("setup-summary").textContent = named.filter(Boolean).join(", ");
}

/** On a phone, the setup and the answer take turns. */
export function showSetup(isWanted) {
  byId("setup").open = isWanted || !isNarrow.matches;
  if (!isWanted && isNarrow.matches) scrollTo(0, 0);
}

function commit(input) {
  const [field, value] = [input.id, input.tagName === "TEXTAREA" ? input.value : input.value.trim()];
  input.value = value;
  if (value === valueOf(input)) return change({});
  if (field.startsWith("price:")) return change({ prices: { ...state.prices, [field.slice(6)]: value } });
  if (field === "flags" || field === "entry") isPasted = true;
  change({ [field]: value, ...field === "flags" && { own: value.trim() && "yes" } });
}

export function bind(input) {
  if (input.dataset.list) searchable(input, () => reading.choices[input.id] ?? catalogue[input.dataset.list] ?? []);
  if (!("field" in input.dataset)) return;
  input.spellcheck = false;
  input.addEventListener("change", () => commit(input));
}

async function useThisComputer() {
  try {
    change(await ask("computer"));
  } catch (error) {
    refuse("gpu", error.message);
  }
}

export async function startForm() {
  document.querySelectorAll("[data-field], [data-list]").forEach(bind);
  byId("flags").addEventListener("keydown", event => {
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    commit(event.target);
  });
  byId("flags").addEventListener("input", event => event.inputType === "insertFromPaste" && commit(event.target));
  byId("drop-calibration").onclick = () => {
    byId("gpu").focus();
    change({ calibration: "" });
  };
  showSetup(false);
  isNarrow.addEventListener("change", () => showSetup(false));
  catalogue = await ask("catalogue").catch(() => ({}));
  for (const button of document.querySelectorAll("[data-computer]")) {
    Object.assign(button, { hidden: !catalogue.has_computer, onclick: useThisComputer });
  }
}
