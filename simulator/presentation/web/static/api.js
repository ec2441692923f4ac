// Requests. A newer one on a channel cancels the older, so a late reply never overwrites it.

import { byId, element } from "./dom.js";

const running = new Map();

export function cancel(channel) {
  running.get(channel)?.abort();
}

async function lastLine(response, onProgress) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let text = ""; ;) {
    const { value, done } = await reader.read();
    if (done) return JSON.parse(text);
    text += value;
    for (let end; (end = text.indexOf("\n")) >= 0; text = text.slice(end + 1)) {
      const line = JSON.parse(text.slice(0, end));
      if (!("progress" in line)) return line;
      onProgress(line);
    }
  }
}

/** The answer; or null if it was cancelled, or failed and the error is shown. */
export async function ask(channel, path, body, progressId) {
  cancel(channel);
  const own = new AbortController();
  running.set(channel, own);
  const label = element("span", { className: "muted" }, "Working");
  const bar = element("progress", { max: 1, ariaLabel: "Progress" });
  if (progressId) byId(progressId).replaceChildren(bar, label);
  let answer;
  try {
    const sending = body ? { method: "POST", body: JSON.stringify(body) } : {};
    const response = await fetch(`api/${path}`, { signal: own.signal, ...sending });
    answer = await lastLine(response, line => {
      bar.value = line.progress;
      label.textContent = line.doing;
    });
  } catch {
    answer = { error: "the server does not answer; is `moesim serve` still running?" };
  }
  bar.remove();
  label.remove();
  if (own.signal.aborted) return null;
  clearErrors(channel);
  if (!answer.error) return answer;
  showError(channel, answer.field, answer.error);
  return null;
}

export function clearErrors(channel) {
  for (const note of document.querySelectorAll("[data-channel]")) {
    if (channel && note.dataset.channel !== channel) continue;
    const input = document.querySelector(`[aria-describedby="${CSS.escape(note.id)}"]`);
    input?.removeAttribute("aria-invalid");
    input?.removeAttribute("aria-describedby");
    note.remove();
  }
  const isSetupWrong = Boolean(document.querySelector("#setup .error"));
  byId("problem").hidden = !byId("problem").childElementCount;
  byId("main").classList.toggle("stale", isSetupWrong);
}

export function showError(channel, field, message) {
  const input = field && byId(field);
  const id = `error-${field}`;
  byId(id)?.remove();
  const text = message[0].toUpperCase() + message.slice(1);
  const note = element(input ? "p" : "span", { id, className: input ? "error" : "", role: "alert" }, text);
  note.dataset.channel = channel;
  if (!input) {
    byId("problem").replaceChildren(note);
    byId("problem").hidden = false;
    return;
  }
  input.closest(".field").append(note);
  input.setAttribute("aria-invalid", "true");
  input.setAttribute("aria-describedby", id);
  for (let fold = input; (fold = fold.parentElement.closest("details"));) fold.open = true;
  if (input.closest("#setup") && field !== "command") byId("main").classList.add("stale");
}
