// The view of one classifier, which follows it while it learns.
import { clockTime, drawChart } from "./chart.js";
import { ask, barRow, choiceOf, count, element, figure, markCurrent, percent, ui }
  from "./common.js";
import { watch, whenChanged } from "./watch.js";

const MOST_CALLS = 12;

const CHARTS = {
  quality: {
    Precision: (metrics) => metrics.precision,
    Recall: (metrics) => metrics.recall,
    "Average precision": (metrics) => metrics.average_precision,
  },
  savings: {
    "Programs skipped": (metrics) => metrics.skip.share,
    "Positives kept": (metrics) => metrics.skip.recall,
  },
};

let status = null; // what GET /v1/classifiers/NAME last said

function duration(seconds) {
  const units = [[86400, "days"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];

  return `${Math.floor(seconds / length)} ${unit}`;
}

function showNames(names, current) {
  ui.names.replaceChildren(...names.map((name) => {
    const link = element("a", { href: `#classifiers/${name}` }, name);

    markCurrent(link, name === current);
    return link;
  }));
}

function showPurpose({ targets, labels }) {
  const list = (names, between) =>
    names.flatMap((name) => [between, element("code", {}, name)]).slice(1);

  if (targets.length > 0) ui.purpose.replaceChildren("Predicts reaching ", ...list(targets, " → "));
  else ui.purpose.replaceChildren("Labels: ", ...list(labels, ", "));
}

function showFacts({ version, trained_at, examples, positives, promotions, rejections, metrics }) {
  const rounds = promotions + rejections > 0 ? `${promotions} promoted, ${rejections} rejected` : "";
  const age = element("span", { id: "age" });

  ui.facts.replaceChildren(
    figure("Version", version ? element("code", {}, version) : "none yet", rounds),
    figure("Age", age, version ? `since ${clockTime(trained_at, true)}` : ""),
    figure("Examples", count(examples), `${count(positives)} positive`));
  ui.basis.textContent = version ? "This version has not been measured." : "";
  if (!metrics) return;

  ui.facts.append(
    figure("Average precision", metrics.average_precision.toFixed(3),
           `of ${count(metrics.positives)} positives`),
    figure("Programs skipped", percent(metrics.skip.share),
           `${percent(metrics.skip.recall)} of positives kept`));
  ui.basis.textContent = `Measured on the newest ${count(metrics.programs)} examples.`;
}

function showCharts() {
  const measured = status.history.filter(({ metrics }) => metrics);

  ui.charts.hidden = ui["chart-note"].hidden = measured.length === 0;
  if (ui.charts.clientWidth === 0) return;
  for (const [id, series] of Object.entries(CHARTS)) drawChart(ui[id], series, measured);
}

function showCalls({ top_calls }) {
  ui.top.hidden = top_calls.length === 0;
  ui["top-calls"].replaceChildren(...top_calls.slice(0, MOST_CALLS).map(({ name, weight }) =>
    barRow(name, weight, [0, top_calls[0].weight], weight.toFixed(3))));
}

function historyItem({ event, at, version, examples, reason }) {
  return element("li", {},
    element("time", {}, clockTime(at, true)),
    element("span", { className: `badge ${event}` }, event.replace("_", " ")),
    element("code", {}, version),
    element("span", { className: "count" }, examples > 0 ? `${count(examples)} examples` : ""),
    element("p", {}, reason));
}

function showHistory() {
  const wanted = ({ event }) => ["all", event].includes(choiceOf(ui.events));

  ui.past.hidden = status.history.length === 0;
  ui.history.replaceChildren(...status.history.filter(wanted).reverse().map(historyItem));
}

function showStatus() {
  const { name, state, reason, history, age_seconds, ...facts } = status;

  whenChanged("heading", [name, state, reason], () => {
    ui.name.textContent = name;
    ui.state.textContent = state;
    ui.state.className = `badge ${state}`;
    ui.reason.textContent = reason;
  });
  whenChanged("facts", facts, () => {
    ui.try.hidden = !facts.version;
    showPurpose(facts);
    showFacts(facts);
    showCalls(facts);
  });
  whenChanged("history", history, () => {
    showCharts();
    showHistory();
  });
  document.getElementById("age").textContent = age_seconds === null ? "–" : duration(age_seconds);
}

async function refresh(wanted, signal) {
  const { classifiers, waiting } = await ask("v1/classifiers", undefined, signal);
  const names = [...classifiers.map(({ name }) => name), ...waiting].sort();
  const name = wanted || (names.includes(status?.name) ? status.name : names[0]);

  whenChanged("names", [names, name], () => showNames(names, name));
  ui["no-classifiers"].hidden = names.length > 0;
  if (name !== status?.name) ui.sheet.hidden = true;
  if (!name) return;

  status = await ask(`v1/classifiers/${encodeURIComponent(name)}`, undefined, signal);
  ui.sheet.hidden = false;
  showStatus();
}

// Shows the classifier of that name, or else any.
export const watchClassifier = (name) => watch((signal) => refresh(name, signal), ui.sheet);

ui.events.onchange = showHistory;

// The charts are drawn to the pixel, so their text keeps its size at any width.
new ResizeObserver(() => {
  const redraw = () => status && whenChanged("width", ui.charts.clientWidth, showCharts);

  requestAnimationFrame(redraw);
}).observe(ui.sheet);
