// Elements are built from text nodes alone, so whatever a user typed stays text.

export const byId = id => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(2).filter(child => child || child === 0));
  return made;
}

export const button = (text, onclick, className = "") =>
  element("button", { type: "button", className, onclick }, text);

export const whole = value => Math.round(value).toLocaleString("en");

/** A message may start with a name, whose case must stay. */
export const sentence = text => text.replace(/^[a-z](?=[a-z]*[ ,])/, letter => letter.toUpperCase());

let toastTimer;

export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 4000);
}

export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch { // there is no clipboard API over plain HTTP
    const [focused, holder] = [document.activeElement, element("textarea", { value: text, className: "skip" })];
    document.body.append(holder);
    holder.select();
    const isCopied = document.execCommand("copy");
    holder.remove();
    focused.focus();
    if (!isCopied) return toast("The browser does not allow copying");
  }
  toast("Copied");
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 1000);
}
