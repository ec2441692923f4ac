// The address is the only store, so reloading, going back and a copied link all work.

const EXAMPLE = {
  model: "qwen3.6-35b-a3b", quant: "Q4_K_M", gpu: ["RTX 5060 Ti 16GB"], cpu: "Ryzen 7 9700X",
  ram: "32GB DDR5-6000", os: "windows", flags: "-ngl 99 -ncmoe 20 -c 32768",
};
export const TEXT_FIELDS = [
  "model", "quant", "file", "cpu", "ram", "os", "backend", "pcie", "figures", "engine", "build", "flags",
  "workload", "depth", "prompt", "draft", "shell",
];
const SETUP = [...TEXT_FIELDS, "gpu", "spec", "calibration"];
const isRecord = value => value?.constructor === Object;
const STRUCTURED = {
  pins: value => Array.isArray(value) && value.every(isRecord),
  prices: isRecord,
  calibration: isRecord,
};
const FREE_TEXT = ["model", "file", "flags", "draft", "others"]; // a key may be pasted into these
const listeners = [];
let isUnchecked = false; // so the address must wait
let checking = null;

export let state = fromAddress();

function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const read = { ...Object.fromEntries(given), gpu: given.getAll("gpu") };
  for (const [key, isValid] of Object.entries(STRUCTURED)) {
    try { read[key] = JSON.parse(read[key]); } catch { /* absent, or cut off in a link */ }
    if (!isValid(read[key])) delete read[key];
  }
  return SETUP.some(key => given.has(key)) ? read : { ...read, ...EXAMPLE };
}

function address() {
  const kept = new URLSearchParams({ model: state.model ?? "" });
  for (const [key, value] of Object.entries(state)) {
    if (key === "gpu") value.forEach(name => kept.append(key, name));
    else if (value && Object.keys(value).length) kept.set(key, key in STRUCTURED ? JSON.stringify(value) : value);
  }
  return `#${kept}`;
}

export function setup() {
  return Object.fromEntries(SETUP.filter(key => state[key]).map(key => [key, state[key]]));
}

export function withSetup(other) {
  return { ...Object.fromEntries(SETUP.map(key => [key, ""])), gpu: [], ...other };
}

export function onChange(listener) {
  listeners.push(listener);
}

function record() {
  if (address() !== location.hash) history.pushState(null, "", address());
}

/** The server takes secrets out of the state, and only then does `write` show it in the address. */
async function check(write) {
  const places = [state, ...state.pins ?? []].flatMap(owner => FREE_TEXT.filter(key => owner[key]).map(key => [owner, key]));
  const [asked, texts] = [state, places.map(([owner, key]) => owner[key])];
  const answer = await fetch("api/clean", { method: "POST", body: JSON.stringify({ texts }) })
    .then(response => response.json(), () => ({}));
  if (state !== asked || !answer.texts) return;
  places.forEach(([owner, key], n) => { owner[key] = answer.texts[n]; });
  isUnchecked = false;
  write();
  if (texts.some((text, n) => text !== answer.texts[n])) listeners.forEach(listener => listener({}));
}

/** Resolves once the state and the address hold what was typed, without its secrets. */
export const checked = () => checking;

/** While a slider moves there is no new step in the history, and its view draws itself. */
export function change(changes, { isDragging = false, isTyped = false } = {}) {
  state = { ...state, ...changes };
  if (isTyped && FREE_TEXT.some(key => changes[key])) isUnchecked = true;
  if (!isDragging && isUnchecked) checking = check(record);
  else if (!isDragging) record();
  listeners.forEach(listener => listener({ isDragging }));
}

function checkAddress() {
  isUnchecked = true;
  checking = check(() => history.replaceState(null, "", address()));
}

addEventListener("popstate", () => {
  state = fromAddress();
  checkAddress();
  listeners.forEach(listener => listener({}));
});
checkAddress();
