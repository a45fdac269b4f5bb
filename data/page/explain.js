// The view that explains one program: its form, the requests, and their results.
import { ask, barRow, count, element, figure, percent, rounded, showError, signed, ui }
  from "./common.js";
import { showProgram, textOf } from "./program.js";

const MOST_FILE_BYTES = 4 << 20; // a text area with more would stall the page
const NOTABLE = 0.05; // of the largest score: a lesser call is dimmed, and an argument gets no row
const WANTED_DELTA = 0.05; // of the change in the score

let info = null;
let classifiers = [];
let running = null; // the AbortController of the work under way

// ---- The form

function setOptions(select, options) {
  const before = select.value;

  select.replaceChildren(...options);
  if (options.some((option) => option.value === before)) select.value = before;
}

function chosenClassifier() {
  if (ui.target.value !== "classifier") return undefined;
  return classifiers.find(({ name }) => name === ui.classifier.value);
}

function offer(name, wanted) {
  ui[`${name}-field`].hidden = ui[name].disabled = !wanted;
}

function updateForm() {
  const classifier = chosenClassifier();
  const reach = classifier?.kind === "reach";
  const labels = (classifier?.labels ?? []).map((label) => new Option(label, label));

  // Integrated gradients follow one sequence through the encoder, or else stay behind it.
  const hadGradients = !ui["gradients-option"].disabled;
  const hasGradients = reach || (classifier ?? info)?.form !== "calls-1";
  ui["gradients-option"].disabled = !hasGradients;
  if (hasGradients !== hadGradients) {
    ui.method.value = hasGradients ? "integrated_gradients" : "projection";
  }

  setOptions(ui.label, [new Option(reach ? "The deepest" : "The predicted one", ""), ...labels]);
  offer("classifier", classifier);
  offer("label", classifier);
  offer("reference", ui.target.value === "reference");
  offer("steps", ui.method.value === "integrated_gradients" && !reach);
  offer("tolerance", !ui.steps.disabled);
}

export async function listClassifiers() {
  ({ classifiers } = await ask("v1/classifiers"));
  setOptions(ui.classifier, classifiers.map(({ name }) => new Option(name, name)));
  ui["classifier-option"].disabled = classifiers.length === 0;
  if (ui.target.selectedOptions[0].disabled) ui.target.value = "own";
  updateForm();
}

export function selectClassifier(name) {
  if (!classifiers.some((classifier) => classifier.name === name)) return;
  ui.target.value = "classifier";
  ui.classifier.value = name;
  updateForm();
}

// `daemon` is what /v1/info says.
export async function startExplaining(daemon) {
  info = daemon;
  await listClassifiers();
  selectClassifier(classifiers.find(({ kind }) => kind === "reach")?.name);
  ui.steps.max = info.limits.max_steps;
  ui.steps.value = Math.min(ui.steps.value, ui.steps.max);
  ui.status.textContent = "";
  ui.explain.disabled = false;
}

// Half of a surrogate pair has no UTF-8, so the daemon would refuse it.
const wellFormed = (text) => text.replace(/\p{Surrogate}/gu, "\uFFFD");

// JSON leaves out the fields that are undefined.
function readForm() {
  const valueOf = (control) => (!control.disabled && control.value) || undefined;

  return {
    programs: wellFormed(ui.program.value),
    classifier: valueOf(ui.classifier),
    label: valueOf(ui.label),
    reference: valueOf(ui.reference) && wellFormed(ui.reference.value),
    method: ui.method.value,
    steps: valueOf(ui.steps) && ui.steps.valueAsNumber,
    tolerance: valueOf(ui.tolerance) && ui.tolerance.valueAsNumber,
  };
}

async function openFile(file, area) {
  if (file.size > MOST_FILE_BYTES) {
    throw new Error(`${file.name} has ${count(file.size)} bytes; this page takes one program ` +
                    `of at most ${count(MOST_FILE_BYTES)}.`);
  }
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2)];

  area.value = new TextDecoder(encoding).decode(bytes);
  ui.error.textContent = "";
}

// ---- The results

function clearResult() {
  ui.figures.replaceChildren();
  ui.warnings.replaceChildren();
  for (const id of ["result", "verdict", "remedy", "classes", "call-scores"]) ui[id].hidden = true;
}

function showWarnings({ warnings, truncated, token_count, reference_truncated }) {
  const all = [...warnings];

  if (truncated) all.push(`the program is truncated after ${count(token_count)} tokens`);
  if (reference_truncated) all.push("the reference is truncated");
  ui.warnings.replaceChildren(...all.map((text) => element("li", {}, text)));
}

function showTokens(bytes, result) {
  const { ids, pieces, offsets, truncated } = result;
  const tokens = offsets.map(([start, end], i) => ({ id: ids[i], text: pieces[i], start, end }));

  showWarnings(result);
  showProgram(bytes, { tokens, truncated });
  ui.result.hidden = false;
}

// A threshold can be very low.
const chance = (share) => share >= 0.01 ? percent(share) :
  share.toLocaleString("en", { style: "percent", maximumSignificantDigits: 2 });

function showVerdict({ labels, targets, threshold, skip_suspended }, { probabilities, skip }) {
  const reaches = labels.slice(1).reduce((sum, label) => sum + probabilities[label], 0);
  let why = `${reaches < threshold ? "under" : "over"} the threshold of ${chance(threshold)}`;

  if (threshold === 0 || skip_suspended)
    why = "but this classifier skips nothing until it beats guessing on later programs";
  else if (reaches < threshold && !skip)
    why += ", but the classifier could not read a line or has never seen one of the calls";
  ui["verdict-word"].textContent = skip ? "May be skipped" : "Worth running";
  ui.verdict.className = skip ? "skip" : "";
  ui["verdict-why"].replaceChildren(
    "Its chance of reaching ", targets[0] ? element("code", {}, targets[0]) : "the target",
    ` is ${chance(reaches)}, ${why}.`);
  ui.verdict.hidden = false;
}

function showPrediction(classifier, result) {
  const { label, probabilities } = result;

  ui.figures.append(figure("Predicted", label));
  ui.probabilities.replaceChildren(...classifier.labels.map((name) =>
    barRow(name, probabilities[name], [0, 1], percent(probabilities[name]))));
  ui.classes.hidden = false;
  if ("skip" in result) showVerdict(classifier, result);
}

// Each call, and under it those of its arguments that matter.
function showCalls(bytes, calls) {
  const scores = calls.flatMap((call) => [call, ...call.arguments]).map(({ score }) => score);
  const axis = [Math.min, Math.max].map((pick) => scores.reduce((a, b) => pick(a, b), 0));
  const least = NOTABLE * Math.max(-axis[0], axis[1]);
  const addRow = (className, name, score, ...more) => ui.calls.append(
    Object.assign(barRow(name, score, axis, signed(score), ...more), { className }));

  ui.calls.replaceChildren();
  for (const call of calls) {
    const className = Math.abs(call.score) > least ? "call" : "call slight";

    addRow(className, `${call.index} ${call.name}`, call.score, signed(call.name_score));
    for (const { index, start, end, score } of call.arguments) {
      const text = textOf(bytes, { start, end: Math.min(end, start + 200) });

      if (Math.abs(score) > least) addRow("argument", `arg ${index}: ${text}`, score, "");
    }
  }
  ui["call-scores"].hidden = false;
}

function offerRemedy(text, control, value) {
  ui.remedy.hidden = false;
  ui.remedy.textContent = text;
  ui.remedy.onclick = () => {
    control.value = value;
    updateForm();
    ui.explain.focus();
    ui.explain.click();
  };
}

function suggestRemedy(fields, { score, baseline_score, warnings }) {
  const tolerance = Number((WANTED_DELTA * Math.abs(score - baseline_score)).toPrecision(1));
  const warned = (start) => warnings.some((text) => text.startsWith(start));

  if (warned("the score hardly moved") && fields.classifier && fields.method !== "projection") {
    offerRemedy("Explain its logit, by projection", ui.method, "projection");
  } else if (warned("the scores have not converged") && !(fields.tolerance <= tolerance)) {
    offerRemedy(`Explain again with a tolerance of ${tolerance}`, ui.tolerance, tolerance);
  }
}

function nameOfScore({ classifier, reference, method }, label) {
  if (classifier) return `${method === "projection" ? "Logit" : "Probability"} of ${label}`;
  return `Similarity to ${reference ? "the reference" : "itself"}`;
}

function showAttribution(bytes, fields, result) {
  const baseline = fields.method === "projection" ? "Constant term" : "At the baseline";

  ui.figures.append(figure(nameOfScore(fields, result.label), rounded(result.score)),
                    figure(baseline, rounded(result.baseline_score)));
  // Only a sum of steps is meant to come close, and may not.
  if (fields.steps) {
    ui.figures.append(figure("Delta", signed(result.delta), `after ${result.steps} steps`));
  }
  ui.figures.append(figure("Tokens read", count(result.token_count)));
  showWarnings(result);
  suggestRemedy(fields, result);
  showProgram(bytes, result);
  if (result.reliable) showCalls(bytes, result.calls);
  ui.result.hidden = false;
}

// ---- The work

// The quick answers come first, so they are on show while attribution takes its time.
async function explain(fields, signal) {
  const { programs } = fields;
  const bytes = new TextEncoder().encode(programs);
  const step = async (status, path, body) => {
    ui.status.textContent = status;
    return (await ask(path, body, signal)).results[0];
  };

  // A new version may have come since, with another threshold or other labels.
  if (fields.classifier) await listClassifiers();

  const classifier = classifiers.find(({ name }) => name === fields.classifier);
  const { form, max_tokens } = classifier ?? info;
  if (form === info.form && form !== "calls-1") {
    showTokens(bytes, await step("Tokenizing…", "v1/tokenize", { programs, max_tokens }));
  }
  if (classifier) {
    const body = { programs, classifier: classifier.name };

    showPrediction(classifier, await step("Classifying…", "v1/classify", body));
  }
  showAttribution(bytes, fields, await step("Attributing…", "v1/attribute", fields));
}

function showBusy(busy) {
  const hadFocus = document.activeElement === (busy ? ui.explain : ui.cancel);

  ui.progress.hidden = ui.cancel.hidden = !busy;
  ui.explain.disabled = busy;
  ui.elapsed.textContent = "";
  if (hadFocus) (busy ? ui.cancel : ui.explain).focus();
}

async function run() {
  const started = performance.now();
  const elapsed = (digits) => `${((performance.now() - started) / 1000).toFixed(digits)} s`;
  const clock = setInterval(() => (ui.elapsed.textContent = elapsed(0)), 1000);

  running = new AbortController();
  ui.error.textContent = "";
  clearResult();
  showBusy(true);
  try {
    await explain(readForm(), running.signal);
    ui.status.textContent = `Done in ${elapsed(2)}.`;
  } catch (error) {
    if (running.signal.aborted) ui.status.textContent = "Cancelled.";
    else showError(error);
  }
  clearInterval(clock);
  running = null;
  showBusy(false);
}

// ---- Events

const isOnShow = () => !ui["explain-view"].hidden;

ui.form.onsubmit = (event) => {
  event.preventDefault();
  run();
};
ui.target.onchange = ui.classifier.onchange = ui.method.onchange = updateForm;
ui.open.onclick = () => ui.file.click();
ui.file.onchange = async () => {
  await openFile(ui.file.files[0], ui.program).catch(showError);
  ui.file.value = ""; // or choosing the same file again would be no change
};
ui.cancel.onclick = () => running?.abort();

document.onkeydown = (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && isOnShow()) ui.explain.click();
};

// Dragged text is left to the browser, which drops it into a text area by itself.
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.addEventListener("drop", (event) => {
  const [file] = event.dataTransfer.files;

  document.body.classList.remove("dragging");
  if (!file) return;
  event.preventDefault();
  if (!isOnShow()) location.hash = "";
  openFile(file, event.target === ui.reference ? ui.reference : ui.program).catch(showError);
});

updateForm();
