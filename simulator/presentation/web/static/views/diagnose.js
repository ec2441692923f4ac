// Is my speed normal?

import { ask, cancel, showError } from "../api.js";
import { blocks, button, byId, element, notes, shareBar, toast } from "../dom.js";
import { bind, fill } from "../form.js";
import { base64 } from "../gguf.js";
import { change, setup, state } from "../state.js";

const MOST_BYTES = 2_000_000;

function apply(changes) {
  change({ ...changes, view: "run" });
  toast("Every view now uses your calibration");
}

async function diagnose() {
  const question = { setup: setup(), text: byId("text").value, tg: state.tg, pp: state.pp };
  byId("diagnosis").classList.add("outdated");
  const answer = await ask("diagnose", "diagnose", question, "diagnose-progress");
  if (!answer) return;
  const [verdict, ...rest] = answer.blocks;
  const tone = answer.normal ? "good" : "warning";
  byId("diagnosis").classList.remove("outdated");
  byId("diagnosis").replaceChildren(
    element("div", { className: `card verdict ${tone}` },
      element("h2", {}, verdict.text),
      notes(answer.warnings),
      blocks(rest),
      answer.changes && element("p", {}, button("Apply as a calibration", () => apply(answer.changes), "primary")),
      answer.changes?.gpu && element("p", { className: "muted" }, "That also puts the file's hardware in the setup.")),
    shareBar(() => answer.share));
}

async function read(file) {
  if (file.size > MOST_BYTES) return showError("diagnose", "text", "that file is over 2 MB; paste its start and a few requests");
  const answer = await ask("diagnose", "text", { content: await base64(file) }, "diagnose-progress");
  if (!answer) return;
  byId("text").value = answer.text;
  diagnose();
}

export function show() {
  ["tg", "pp"].forEach(name => fill(byId(name), state[name]));
  if (state.tg || state.pp || byId("text").value) return diagnose();
  cancel("diagnose");
  byId("diagnosis").replaceChildren();
}

["tg", "pp"].forEach(name => bind(name));
byId("diagnose-form").onsubmit = event => {
  event.preventDefault();
  diagnose();
};
byId("choose-log").onclick = () => byId("log").click();
byId("log").onchange = ({ target }) => target.files[0] && read(target.files[0]);
for (const name of ["dragover", "dragleave", "drop"]) {
  byId("view-diagnose").addEventListener(name, event => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    byId("text").classList.toggle("dropping", name === "dragover");
    if (name === "drop") read(event.dataTransfer.files[0]);
  });
}
