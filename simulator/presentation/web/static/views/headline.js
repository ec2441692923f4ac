// What an answer leads with: whether it fits, the speeds with their ranges, and the bottleneck.

import { element, figure, whole } from "../dom.js";

const OUTCOMES = {
  ok: ["good", "It fits"],
  spill: ["warning", "It spills out of VRAM"],
  paging: ["warning", "It pages from the drive"],
  oom: ["bad", "It does not fit"],
};

const entry = (name, value, unit, detail) => element("div", {},
  element("dt", {}, name),
  element("dd", {}, figure(value), element("small", {}, ` ${unit}`), element("small", {}, detail)));

const likely = (low, high) => `80%: ${figure(low)}–${figure(high)}`;

function verdictOf({ outcome, verdict, fit_chance: chance, needed_context: needed }) {
  if (verdict === "short_context") return ["bad", `It does not fit this use, which needs -c ${needed}`];
  if (verdict === "tight") return ["warning", `It is tight: its chance to fit is ${Math.round(100 * chance)}%`];
  return OUTCOMES[outcome];
}

export function headline(prediction, isBrief) {
  const { outcome, decode, prefill, decode_full: full, workload, model, machine } = prediction;
  const [tone, words] = verdictOf(prediction);
  const third = workload
    ? entry(`Whole ${workload.name}`, workload.total_s, "s", likely(workload.total_low_s, workload.total_high_s))
    : entry("Context full", full.tok_s, "tok/s", `decode at ${whole(full.depth)}`);
  const turns = workload && `The first turn takes ${figure(workload.first_turn_s)} s, a cached one `
    + `${figure(workload.turn_s)} s, and a cache miss ${figure(workload.cache_miss_s)} s.`;
  const isUnreal = outcome === "oom";
  return element("div", { className: `card verdict ${tone}` },
    element("div", { className: "heading" },
      element("h2", { className: "outcome" }, words),
      element("span", { className: "muted" }, !isBrief && `${model} on ${machine}`)),
    element("dl", { className: `figures${isUnreal ? " outdated" : ""}` },
      entry(decode.depth && !isBrief ? `Decode at ${whole(decode.depth)}` : "Decode", decode.tok_s, "tok/s", likely(decode.low, decode.high)),
      entry("Prefill", prefill.tok_s, "tok/s", likely(prefill.low, prefill.high)),
      third),
    !isBrief && [
      isUnreal && element("p", {}, "These speeds are what enough memory would give."),
      turns && element("p", {}, turns),
      element("p", {}, element("b", {}, "Bottleneck: "), `in decode, ${decode.explanation}. In prefill, ${prefill.explanation}.`),
    ]);
}
