// What all views use. Whatever comes from a program or from the daemon enters the page as text,
// never as markup.

export const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((e) => [e.id, e]));

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);

  made.append(...children);
  return made;
}

export const count = (number) => number.toLocaleString("en");
export const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
export const rounded = (number) =>
  number !== 0 && Math.abs(number) < 1e-3 ? number.toExponential(1) : number.toFixed(4);
export const signed = (number) => (number > 0 ? "+" : "") + rounded(number);
export const tone = (score) => (score < 0 ? "lowers" : "raises");

// The value of the checked one of a fieldset's radio buttons.
export const choiceOf = (fieldset) => fieldset.querySelector(":checked").value;

export function markCurrent(link, current) {
  if (current) link.setAttribute("aria-current", "page");
  else link.removeAttribute("aria-current");
}

// One of a list of figures.
export function figure(name, value, note = "") {
  return element("div", {},
    element("dt", {}, name),
    element("dd", {}, value, element("small", {}, note)));
}

// The bar runs from zero to `value`, on an axis from `low` to `high`.
export function barRow(name, value, [low, high], ...figures) {
  const length = (span) => `${(100 * span) / (high - low || 1)}%`;
  const bar = element("div", { className: tone(value) });

  bar.style.marginLeft = length(Math.min(value, 0) - low);
  bar.style.width = length(Math.abs(value));
  return element("tr", {},
    element("th", { scope: "row", title: name }, name),
    element("td", { className: "bar" }, bar),
    ...figures.map((text, i) => element("td", { className: i > 0 ? "minor" : "" }, text)));
}

// ---- The daemon

let key = "";

export function useKey(text) {
  key = text;
}

export async function ask(path, fields, signal) {
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;

  const request = { method: fields ? "POST" : "GET", body: JSON.stringify(fields), headers, signal };
  const response = await fetch(path, request).catch(() => {
    throw new Error("The daemon cannot be reached.");
  });
  if (response.ok) return response.json();

  // A proxy's own errors are not JSON.
  const reply = await response.json().catch(() => null);
  const message = `Error ${response.status}: ${reply?.error?.message ?? response.statusText}`;
  throw Object.assign(new Error(message), { status: response.status });
}

export function showError(error) {
  const wantsKey = error.status === 401;

  ui.status.textContent = "";
  ui.error.textContent = wantsKey && !key ? "" : error.message;
  if (wantsKey && ui["key-form"].hidden) {
    ui["key-form"].hidden = false;
    ui.key.select();
    ui.key.focus();
  }
}
