import { cancel, clearErrors } from "./api.js";
import { redrawAll } from "./charts.js";
import { byId, copy } from "./dom.js";
import { fillAim, showSetup, startForm } from "./form.js";
import { change, checked, onChange, state } from "./state.js";
import * as buy from "./views/buy.js";
import * as diagnose from "./views/diagnose.js";
import * as run from "./views/run.js";
import * as tune from "./views/tune.js";

const VIEWS = new Map(Object.entries({ run, tune, buy, diagnose }));
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function show({ isDragging }) {
  showSetup();
  if (isDragging) return;
  const name = VIEWS.has(state.view) ? state.view : "run";
  for (const tab of document.querySelectorAll("nav button")) {
    const isShown = tab.dataset.view === name;
    tab.ariaCurrent = isShown ? "page" : null;
    byId(`view-${tab.dataset.view}`).hidden = !isShown;
  }
  ["view", "plan", "command", "header"].forEach(cancel);
  clearErrors();
  showAims();
  VIEWS.get(name).show();
  redrawAll();
}

const showAims = () => ["aim", "buy-aim"].forEach(fillAim);

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  redrawAll();
}

setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
byId("copy-link").onclick = async () => {
  await checked();
  copy(location.href);
};
byId("skip").onclick = () => byId("main").focus();
for (const tab of document.querySelectorAll("nav button")) tab.onclick = () => change({ view: tab.dataset.view });
startForm().then(showAims);
onChange(show);
show({});
