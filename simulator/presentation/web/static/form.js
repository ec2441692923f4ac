// The setup's fields, and the other ways to fill them in.

import { ask } from "./api.js";
import { byId, download, element, notes } from "./dom.js";
import { shardOf } from "./gguf.js";
import { searchable } from "./search.js";
import { TEXT_FIELDS, change, setup, state } from "./state.js";

const MOST_GPU_FIELDS = 8;
const written = new WeakMap();
let catalogue = {};

/** Text that is being typed stays until the state itself has another value. */
export function fill(input, value = "") {
  if (written.get(input) !== value) input.value = value;
  written.set(input, value);
}

export function bind(id, changesFor = value => ({ [id]: value })) {
  byId(id).addEventListener("change", ({ target }) => {
    if (target.value !== written.get(target)) change(changesFor(target.value), { isTyped: true });
  });
}

export function fillAim(id) {
  const names = new Set(["", ...catalogue.workload ?? [], state.workload ?? ""]);
  byId(id).replaceChildren(...[...names].map(name => new Option(name || "usual (chat)", name)));
  byId(id).value = state.workload ?? "";
  written.set(byId(id), byId(id).value);
}

function addGpuField() {
  const number = byId("gpus").childElementCount;
  const input = element("input", { id: `gpu${number}`, placeholder: number ? "none" : "2x RTX 3090, or M4 Max" });
  const label = element("label", { htmlFor: input.id }, number ? `GPU ${number + 1}` : "GPU, or a unified-memory machine");
  byId("gpus").append(element("div", { className: "field" }, label, input));
  searchable(input, () => catalogue.gpu ?? []);
  bind(input.id, () => ({ gpu: [...byId("gpus").querySelectorAll("input")].map(one => one.value).filter(Boolean) }));
  return input;
}

export function showSetup() {
  TEXT_FIELDS.forEach(name => fill(byId(name), state[name]));
  const count = Math.min(Math.max(state.gpu.length, 1), MOST_GPU_FIELDS);
  while (byId("gpus").childElementCount < count) addGpuField();
  byId("gpus").querySelectorAll("input").forEach((input, n) => {
    fill(input, state.gpu[n]);
    if (n >= count && input !== document.activeElement) input.parentElement.remove();
  });
  if ([...byId("more").querySelectorAll("input")].some(input => input.value)) byId("more").open = true;
  byId("calibrated").hidden = !state.calibration;
  byId("setup-summary").textContent = [state.model, ...state.gpu, state.ram].filter(Boolean).join(", ");
}

async function fillFrom(path, body, notesId) {
  const answer = await ask(path, path, body);
  if (notesId) byId(notesId).replaceChildren(...notes(answer?.warnings));
  if (answer) change(answer.changes);
  return answer;
}

async function readCommand(entry) {
  const answer = await fillFrom("command", { setup: setup(), command: byId("command").value, entry }, "command-notes");
  if (!answer || entry) return;
  byId("entry").replaceChildren(new Option("choose one", ""), ...answer.entries.map(name => new Option(name)));
  byId("entry").parentElement.hidden = answer.entries.length < 2;
}

async function readGguf({ target }) {
  const files = [...target.files].sort((a, b) => a.name.localeCompare(b.name));
  target.value = "";
  if (files.length) fillFrom("header", { name: files[0].name, shards: await Promise.all(files.map(shardOf)) });
}

export async function startForm() {
  TEXT_FIELDS.filter(name => name !== "model" && name !== "quant").forEach(name => bind(name));
  bind("model", model => ({ model, quant: "", file: "", spec: "" }));
  bind("quant", quant => ({ quant, file: "" }));
  for (const input of document.querySelectorAll("[data-list]")) searchable(input, () => catalogue[input.dataset.list] ?? []);
  byId("flags").addEventListener("keydown", event => {
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    change({ flags: event.target.value }, { isTyped: true });
  });
  byId("setup").open = matchMedia("(min-width: 56.01rem)").matches;
  byId("setup-form").onsubmit = event => event.preventDefault();
  byId("add-gpu").onclick = () => byId("gpus").childElementCount < MOST_GPU_FIELDS && addGpuField().focus();
  byId("choose-gguf").onclick = () => byId("gguf").click();
  byId("gguf").onchange = readGguf;
  byId("read-command").onclick = () => readCommand("");
  byId("entry").onchange = ({ target }) => readCommand(target.value);
  byId("use-computer").onclick = () => fillFrom("computer", null, "machine-notes");
  byId("drop-calibration").onclick = () => change({ calibration: null });
  byId("save-calibration").onclick = () =>
    download("calibration.json", JSON.stringify({ version: 2, rigs: { mine: state.calibration } }, null, 2));
  catalogue = await ask("catalogue", "catalogue") ?? {};
  byId("use-computer").hidden = !catalogue.has_computer;
}
