// The one state. It holds only what the user gave; the server derives everything else from it.
// The address is its store, so reloading, going back and a copied link all work.

const MACHINE = ["gpu", "memory", "cpu", "ram", "os", "backend", "pcie", "figures", "calibration"];
const MODEL = ["model", "quant", "file", "spec", "config"];
const USE = ["workload", "users", "context"];
const ENGINE = ["engine", "build"];
const RUN = ["cache", "depth", "prompt", "draft", "flags", "entry", "own", "shell"];
const SETUP = [...MACHINE, ...MODEL, ...USE, ...ENGINE, ...RUN];
const SLIDERS = ["moves", "hot", "trace", "trace_id"];
const SHOPPING = ["budget", "currency", "scope", "second", "prices", "rate", "kwh_price", "hours_a_day", "years", "sell_gpu", "sell_machine"];

/** What each view shows is what it uses. */
export const VIEWS = {
  recommend: [...MACHINE, ...USE, ...ENGINE, "shell", "task", "least"],
  run: [...SETUP, ...SLIDERS],
  tune: [...SETUP, ...SLIDERS],
  compare: [...SETUP, "pins"],
  buy: [...MACHINE, ...MODEL, ...USE, ...ENGINE, ...SHOPPING, "task", "least"],
  diagnose: [...SETUP.filter(key => key !== "users"), ...SLIDERS, "tg", "pp", "log"],
};

/** A value goes when one of those that it belongs to changes. */
const BELONGS_TO = {
  memory: ["gpu"], backend: ["gpu", "os"], pcie: ["gpu"], figures: ["gpu", "cpu", "ram"], shell: ["os"],
  quant: ["model"], file: ["model", "quant"], spec: ["model"], config: ["model"], cache: ["model"], draft: ["model"],
  depth: ["model", "workload"], prompt: ["model", "workload"], build: ["engine"], entry: ["flags"], own: ["model", "gpu"],
  moves: [...MACHINE, ...MODEL, ...USE, ...ENGINE, "cache", "depth", "flags", "entry", "own", "hot"],
  hot: ["model", "gpu", "engine"], trace: ["model"], trace_id: ["model"],
  rate: ["currency"], sell_gpu: ["gpu"], sell_machine: ["gpu"],
  tg: ["model", "gpu", "log"], pp: ["model", "gpu", "log"],
};
const FILLED_IN_ANY_ORDER = ["model", "gpu", "cpu", "ram"]; // so giving one for the first time changes nothing

const isRecord = value => value?.constructor === Object;
const STRUCTURED = { pins: Array.isArray, prices: isRecord, moves: isRecord };
const KEYS = new Set(["view", "curve", ...Object.values(VIEWS).flat()]);
const isGiven = value => Boolean(value) && Object.keys(value).length > 0;
const isSame = (one, other) => JSON.stringify(isGiven(one) && one) === JSON.stringify(isGiven(other) && other);

export let state = fromAddress();
export const view = () => Object.hasOwn(VIEWS, state.view) ? state.view : "recommend";

let listener;
let step = null; // what the next entry of the history is for, until it is written
let lastStep = null;

function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const read = { ...Object.fromEntries(given), gpu: given.getAll("gpu").join(" + ") };
  for (const [key, isValid] of Object.entries(STRUCTURED)) {
    try { read[key] = JSON.parse(read[key]); } catch { /* absent, or cut off in a link */ }
    if (!isValid(read[key])) delete read[key];
  }
  return tidied(read);
}

function tidied(values) {
  return Object.fromEntries([...KEYS].filter(key => isGiven(values[key])).map(key => [key, values[key]]));
}

function address() {
  const pairs = Object.entries(state).map(([key, value]) => [key, key in STRUCTURED ? JSON.stringify(value) : value]);
  return `#${new URLSearchParams(pairs)}`;
}

/** These values, in the shape that the server takes. */
export function question(keys) {
  const among = isSetup => Object.fromEntries(Object.entries(state).filter(([key]) => keys.includes(key) && SETUP.includes(key) === isSetup));
  return { setup: among(true), ...among(false) };
}

export const tuned = () => question([...SETUP, ...SLIDERS]);
export const typed = () => question([...SETUP, ...SHOPPING, "least", "tg", "pp"]);

/** A run of changes by one `control` is one step of the history. */
export function change(changes, control = Symbol()) {
  const before = state;
  const isReplaced = owner => owner in changes && !isSame(changes[owner], before[owner])
    && (owner in before || !FILLED_IN_ANY_ORDER.includes(owner));
  const dropped = Object.keys(before).filter(key => !(key in changes) && BELONGS_TO[key]?.some(isReplaced));
  state = tidied({ ...before, ...Object.fromEntries(dropped.map(key => [key, ""])), ...changes });
  if (!isSame(state, before)) step = control;
  listener({ dropped, control });
}

/** Make changes that follow from the user's last one, and are no step of their own. */
export function amend(changes) {
  state = tidied({ ...state, ...changes });
}

/** Call this only once the server has taken the secrets out of the state. */
export function record() {
  if (address() !== (location.hash || "#")) history[step && step !== lastStep ? "pushState" : "replaceState"](null, "", address());
  [lastStep, step] = [step ?? lastStep, null];
}

export function onChange(callback) {
  listener = callback;
  addEventListener("popstate", () => {
    [state, step, lastStep] = [fromAddress(), null, null];
    listener({ isRestored: true });
  });
}
