// Files that are chosen or dropped. A log or a trace stays in this tab, and the state names it.

import { ask } from "./api.js";
import { byId, toast } from "./dom.js";
import { refuse } from "./form.js";
import { base64, shardOf } from "./gguf.js";
import { change, state, view } from "./state.js";

const MIB = 2 ** 20;
const held = new Map();

function keep(id, content) {
  held.set(id, content);
  try { sessionStorage.setItem(id, content); } catch { /* It is too large to outlast a reload. */ }
}

const kept = id => id && (held.get(id) ?? sessionStorage.getItem(id));

export const logText = () => kept(state.log) ?? "";

function setLog(raw) {
  byId("log").value = raw;
  const text = byId("log").value; // with the line ends that the field gives it
  if (text === logText()) return change({});
  const log = text.trim() && `log${Date.now().toString(36)}${held.size}`;
  if (log) keep(log, text);
  change({ log });
}

export function showLog() {
  if (byId("log").shows !== state.log) byId("log").value = logText();
  byId("log").shows = state.log;
}

async function dropped(file, mostMib) {
  if (file.size > mostMib * MIB) throw new Error(`${file.name} is over the limit of ${mostMib} MiB`);
  return { name: file.name, content: await base64(file) };
}

/** A worker may have forgotten a trace, or never have had it. Tell whether any was sent. */
export async function resendTraces() {
  const owners = (view() === "compare" ? state.pins ?? [] : [state]).filter(owner => kept(owner?.trace_id));
  for (const { trace, trace_id: id } of owners) await ask("trace", { name: trace, content: kept(id) });
  return owners.length > 0;
}

const READERS = {
  async model(files) {
    const [first] = files.sort((a, b) => a.name.localeCompare(b.name));
    const before = state.model;
    const fields = /\.json$/i.test(first.name)
      ? await ask("config", await dropped(first, 2))
      : await ask("header", { name: first.name, shards: await Promise.all(files.map(shardOf)) });
    if (state.model !== before) return; // Another was chosen meanwhile.
    const pastedPath = [state.file, state.model].find(path => path !== first.name && path?.endsWith(first.name));
    change({ ...fields, ...pastedPath && { file: pastedPath, own: state.own } });
  },
  async trace([file]) {
    const sent = await dropped(file, 16);
    const { trace_id } = await ask("trace", sent);
    keep(trace_id, sent.content);
    change({ trace: file.name, trace_id, hot: "yes", view: "tune" });
  },
  async log([file]) {
    const { text } = await ask("text", await dropped(file, 2));
    setLog(text);
  },
};

async function read(kind, files) {
  try {
    if (kind === "model" && view() === "recommend") change({ view: "run" });
    toast(`Reading ${files[0].name}`);
    await READERS[kind](files);
  } catch (error) {
    refuse(kind === "trace" && view() !== "tune" ? "gpu" : kind, error.message);
  }
}

function kindOf({ name }) {
  if (/\.np[yz]$|imatrix/i.test(name)) return "trace";
  if (/\.gguf$|config.*\.json$/i.test(name)) return "model";
  return { diagnose: "log", tune: /\.json$/i.test(name) ? "model" : "trace" }[view()] ?? "model";
}

export function startFiles() {
  for (const button of document.querySelectorAll("[data-choose]")) {
    const input = byId(`${button.dataset.choose}-file`);
    button.onclick = () => input.click();
    input.onchange = () => {
      const files = [...input.files];
      input.value = ""; // or choosing the same file again would do nothing
      if (files.length) read(button.dataset.choose, files);
    };
  }
  for (const name of ["dragover", "dragleave", "drop"]) {
    addEventListener(name, event => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", name === "dragover");
      const files = [...event.dataTransfer.files];
      if (name === "drop" && files.length) read(kindOf(files[0]), files);
    });
  }
  byId("log").onchange = ({ target }) => setLog(target.value);
  byId("log").oninput = ({ target, inputType }) => inputType === "insertFromPaste" && setLog(target.value);
}
