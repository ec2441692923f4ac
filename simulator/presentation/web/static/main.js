// After every change: have the form read back, write the address, and ask the view's question.

import { ask } from "./api.js";
import { redrawAll } from "./charts.js";
import { byId, copy, sentence, toast } from "./dom.js";
import { logText, resendTraces, showLog, startFiles } from "./files.js";
import { faults, isEditing, isRead, labelOf, readForm, showForm, showSetup, startForm } from "./form.js";
import { showCards } from "./parts.js";
import { showPrices } from "./prices.js";
import { curveWanted, isDragging, showSliders, showTuning, tuningKeys } from "./sliders.js";
import { VIEWS, change, onChange, question, record, state, tuned, view } from "./state.js";

const MOST_REMEMBERED = 30, MOST_RESENDS = 8, MOST_PINS = 8;
const remembered = new Map(); // answers by their questions, so that going back is instant
let running = null; // the AbortController of the work under way
let shown = { view: null, key: null };

function body() {
  if (view() === "compare") return { pins: state.pins };
  const own = question(VIEWS[view()]);
  return own.log ? { ...own, log: logText() } : own;
}

const currentKey = () => JSON.stringify([view(), question(VIEWS[view()])]);

/** An answer that is not to the question on screen is dimmed, and its buttons do nothing. */
function markStale() {
  const isStale = shown.key !== currentKey() || isEditing() || byId("log").value !== logText();
  for (const part of document.querySelectorAll(".derived")) part.classList.toggle("stale", isStale);
  byId("main").ariaBusy = String(Boolean(running));
  byId("progress").hidden = !running;
}

function showProgress({ progress, doing }) {
  byId("progress-bar").value = progress;
  byId("doing").textContent = doing;
}

async function answerTo(asked, signal) {
  for (let tries = 0; ; tries++) {
    try {
      return await ask(view(), asked, { signal, onProgress: showProgress });
    } catch (error) {
      if (error.missing !== "trace" || tries === MOST_RESENDS || !await resendTraces()) throw error;
    }
  }
}

function show(answer, key, tuning) {
  if (key) showProblem(null);
  shown = { view: view(), key };
  showCards(byId("answer"), answer.cards);
  showCards(byId("below"), answer.below);
  showTuning(answer, tuning);
  showPrices(answer.items);
}

function showProblem(error) {
  const isWaiting = error?.missing && error.missing !== "trace";
  if (isWaiting) show({}, null);
  if (isWaiting && error.missing !== "log") showSetup(true);
  const focused = document.activeElement;
  for (const prompt of document.querySelectorAll("[data-missing]")) prompt.hidden = prompt.dataset.missing !== error?.missing;
  byId("problem").hidden = !error || isWaiting;
  byId("problem-text").textContent = error ? sentence(error.message) : "";
  byId("retry").hidden = Boolean(error?.isInForm);
  if (!focused.checkVisibility()) byId("main").focus({ preventScroll: true });
}

async function update(signal) {
  await readForm(signal);
  if (!isDragging()) record();
  if (faults().length) {
    throw Object.assign(new Error(`there is no answer until you correct: ${faults().map(labelOf).join(", ")}.`), { isInForm: true });
  }
  const [key, curve] = [currentKey(), curveWanted()];
  if (key === shown.key && !curve) return;
  if (view() === "tune") {
    const tuning = tuningKeys();
    return show(await answerTo({ ...body(), curve }, signal), key, tuning);
  }
  if (view() === "compare") await resendTraces();
  if (!remembered.has(key)) remembered.set(key, await answerTo(body(), signal));
  show(remembered.get(key), key);
  if (remembered.size > MOST_REMEMBERED) remembered.delete(remembered.keys().next().value);
}

async function refresh() {
  running?.abort();
  const own = running = new AbortController();
  byId("progress-bar").removeAttribute("value");
  byId("doing").textContent = "";
  markStale();
  let problem = null;
  try {
    do await update(own.signal); while (shown.key !== currentKey() || curveWanted());
  } catch (error) {
    problem = error;
  }
  await formStarted; // The page is busy until its lists can be searched.
  if (own.signal.aborted) return;
  running = null;
  showProblem(problem);
  markStale();
}

function showView() {
  for (const tab of document.querySelectorAll("nav button")) tab.ariaCurrent = tab.dataset.view === view() ? "page" : null;
  for (const part of document.querySelectorAll("[data-only]")) part.hidden = !part.dataset.only.split(" ").includes(view());
  if (shown.view === view()) return;
  const hadFocus = byId("main").contains(document.activeElement);
  show({}, null);
  showProblem(null);
  if (hadFocus) byId("main").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function changed({ dropped = [], control, isRestored }) {
  showView();
  showForm(isRestored);
  showSliders();
  showPrices();
  showLog();
  const names = [...new Set(dropped.map(labelOf).filter(Boolean))];
  if (names.length) toast(`Reset with that change: ${names.join(", ")}`);
  // A slider's request runs to its end, and is followed by one for wherever the slider is by then.
  const isSliding = typeof control === "string" && running && isRead();
  if (!isSliding) return refresh();
  if (!isDragging()) record();
  markStale();
}

function pin() {
  const pins = state.pins ?? [];
  if (!isRead() || isEditing()) return toast("The form is still being read");
  if (pins.length >= MOST_PINS) return toast(`Up to ${MOST_PINS} can be pinned`);
  change({ pins: [...pins, tuned()] });
  toast(`That is pin ${pins.length + 1}`);
}

async function copyLink() {
  try {
    await readForm();
    record();
    copy(location.href);
  } catch {
    toast("There is no link until the server has checked it for secrets");
  }
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  redrawAll();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
byId("copy-link").onclick = copyLink;
byId("retry").onclick = refresh;
byId("skip").onclick = () => byId("main").focus();
byId("see-answer").onclick = () => {
  showSetup(false);
  byId("main").focus({ preventScroll: true });
};
for (const button of document.querySelectorAll("[data-pin]")) button.onclick = pin;
for (const tab of document.querySelectorAll("nav button")) {
  tab.onclick = () => {
    showSetup(false);
    change({ view: tab.dataset.view });
  };
}
for (const button of document.querySelectorAll("[data-example]")) {
  button.onclick = () => {
    showSetup(false);
    change(JSON.parse(button.dataset.example));
  };
}
document.addEventListener("input", markStale);
document.addEventListener("click", event => {
  if (!event.target.closest(".stale button")) return;
  event.stopPropagation();
  toast("That answer is out of date");
}, true);
const formStarted = startForm();
startFiles();
onChange(changed);
changed({ isRestored: true });
