// Will it run?

import { ask } from "../api.js";
import { chart } from "../charts.js";
import { blocks, byId, card, code, element, figure, notes, shareBar } from "../dom.js";
import { setup } from "../state.js";
import { headline } from "./headline.js";

const PARTS = ["weights", "context", "compute", "overhead"];
const gib = mib => (mib / 1024).toFixed(1);

function device(name, held) {
  const scale = Math.max(held.total_mib, held.capacity_mib);
  const piece = (className, mib) => {
    const made = element("span", { className, title: `${className}: ${gib(mib)} GiB` });
    made.style.width = `${100 * mib / scale}%`;
    return made;
  };
  const sizes = { ...held, weights_mib: held.weights_mib - (held.lazy_mib ?? 0) };
  return element("div", { className: "device" },
    element("div", { className: "heading" },
      element("span", {}, name),
      element("span", { className: "muted" }, `${gib(held.total_mib)} of ${gib(held.capacity_mib)} GiB`)),
    element("div", { className: "bar" },
      PARTS.map(part => piece(part, sizes[`${part}_mib`] ?? 0)),
      scale > held.capacity_mib && piece("beyond", scale - held.capacity_mib)));
}

function memory({ gpus, host, remote_hosts: remotes, tiers, disk_mib: disk }) {
  const growth = (host.prompt_cache_mib ?? 0) + host.checkpoints_mib;
  return card("Memory",
    gpus.map(gpu => device(gpu.name + (gpu.computer ? `, remote ${gpu.computer}` : ""), gpu)),
    device("RAM", host),
    remotes.map((own, n) => own.total_mib > 0 && device(`RAM, remote ${n + 1}`, own)),
    tiers.map(tier => tier.total_mib > 0 && device(tier.name, tier)),
    element("div", { className: "key muted" }, PARTS.map(part => element("span", {}, element("i", { className: part }), part))),
    growth > 0 && element("p", { className: "muted" }, `In use, the server's caches add up to ${gib(growth)} GiB of RAM.`),
    disk > 0 && element("p", { className: "muted" }, `${gib(disk)} GiB stays on the drive.`));
}

function nearest(runs) {
  const source = ({ source: href }) => /^https?:/.test(href)
    ? element("a", { href, target: "_blank", rel: "noreferrer" }, "source") : href;
  const item = run => element("li", {},
    element("b", {}, `${figure(run.decode_tok_s)} tok/s`),
    `${run.grade === "C" ? " (an unhealthy or vague run)" : ""}: ${run.model} on ${run.hardware}, ${run.engine} (`, source(run), ")",
    element("div", { className: "muted" }, element("code", {}, run.flags.slice(0, 160))));
  return card("The nearest measured runs",
    runs.length ? element("ul", {}, runs.map(item)) : element("p", { className: "muted" }, "No published run of this model is on record."));
}

export async function show() {
  const answer = await ask("view", "run", { setup: setup() });
  if (!answer) return;
  const { prediction, figures: [time, placement] } = answer;
  const top = headline(prediction);
  top.append(...notes(prediction.warnings));
  byId("run-answer").replaceChildren(
    top,
    memory(prediction.memory),
    card("Where each token's time goes", chart(time, "Time by tier")),
    card("Where each tensor lives", chart(placement, "The placement map"), prediction.flags && code(prediction.flags)),
    nearest(answer.nearest_runs),
    card("", blocks(answer.assumed)),
    shareBar(() => answer.share));
}
