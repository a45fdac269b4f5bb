// Keeps one view up to date with the daemon.
import { showError, ui } from "./common.js";

const REFRESH_MILLISECONDS = 2000;

let watching = null; // the AbortController of the refreshing

// Drawing again would lose the pointer's place, the focus and any selected text.
const drawn = new Map();

export function whenChanged(part, data, draw) {
  const text = JSON.stringify(data);

  if (drawn.get(part) !== text) draw();
  drawn.set(part, text);
}

// Calls `refresh` until stopWatching(). While that fails, `sheet` is shown as stale.
export async function watch(refresh, sheet) {
  const { signal } = (watching = new AbortController());

  while (!signal.aborted) {
    const failure = document.hidden ? undefined : await refresh(signal).catch((e) => e);

    if (signal.aborted) return;
    sheet.classList.toggle("stale", Boolean(failure));
    if (failure) showError(failure);
    else ui.error.textContent = "";
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
  }
}

export function stopWatching() {
  watching?.abort();
}
