// Connects to the daemon, and shows the view that the address names: #classifiers[/NAME],
// #campaigns, or else the one that explains a program.
import { watchCampaigns } from "./campaigns.js";
import { watchClassifier } from "./classifiers.js";
import { ask, markCurrent, showError, ui, useKey } from "./common.js";
import { listClassifiers, selectClassifier, startExplaining } from "./explain.js";
import { stopWatching } from "./watch.js";

const RETRY_MILLISECONDS = 1000;
const WATCHERS = { explain: null, classifiers: watchClassifier, campaigns: watchCampaigns };

let connected = false;

function showView() {
  const [wanted, name] = location.hash.slice(1).split("/");
  const shown = Object.hasOwn(WATCHERS, wanted) ? wanted : "explain";

  for (const view of Object.keys(WATCHERS)) {
    ui[`${view}-view`].hidden = view !== shown;
    markCurrent(ui[`to-${view}`], view === shown);
  }
  stopWatching();
  if (connected) WATCHERS[shown]?.(name);
}

async function connect() {
  try {
    const info = await ask("v1/info");

    await startExplaining(info);
    ui.model.textContent = `${info.model} · ${info.layers} layers · ${info.precision}`;
  } catch (error) {
    if (error.status !== 503) return showError(error);
    ui.status.textContent = ui.model.textContent = "The model is still loading…";
    setTimeout(connect, RETRY_MILLISECONDS);
    return;
  }
  connected = true;
  showView();
}

// Classifiers come and go while a fuzzer runs. A failure here can wait for the next request.
const refreshList = () => connected && listClassifiers().catch(() => {});

ui["key-form"].onsubmit = (event) => {
  event.preventDefault();
  useKey(ui.key.value.trim());
  ui["key-form"].hidden = true;
  ui.error.textContent = "";
  ui.program.focus();
  connect();
};
ui.try.onclick = async () => {
  await refreshList();
  selectClassifier(ui.name.textContent);
  location.hash = "";
  showView();
  ui.program.focus();
};
window.onhashchange = () => {
  ui.error.textContent = "";
  showView();
  refreshList();
};
window.onfocus = refreshList;

showView();
connect();
