// A program's text, coloured by the scores of its tokens, its arguments or its calls. All offsets
// count the bytes of its UTF-8.
import { choiceOf, count, element, signed, tone, ui } from "./common.js";

const MOST_UNREAD_BYTES = 4000; // shown after the cut
const SLIGHT_HEAT = 0.05; // too pale to see, so it gets no other mark either

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

let shown = null; // the arguments of showProgram()
let runs = []; // what is coloured: { start, end, score, about, mark, element }
let chosen = -1; // an index into those

export const textOf = (bytes, { start, end }) => decoder.decode(bytes.subarray(start, end));

// A token may hold part of a character, and tokens of a form may stand for the same text. Those
// that overlap become one run, with the sum of their scores. A token in no text has no bytes.
function tokenRuns({ tokens }, bytes) {
  const isInsideCharacter = (offset) => (bytes[offset] & 0xc0) === 0x80;
  const joined = [];

  for (const token of tokens) {
    const last = joined.at(-1);
    let { start, end } = token;

    if (start === end) {
      start = end = Math.max(start, last?.end ?? 0);
    } else {
      while (isInsideCharacter(start)) start--;
      while (isInsideCharacter(end)) end++;
    }
    if (last && start < last.end) {
      last.end = Math.max(last.end, end);
      last.score += token.score;
      last.about += ` + ${token.id}`;
    } else {
      joined.push({ start, end, score: token.score, about: `id ${token.id}`, mark: token.text });
    }
  }
  return joined;
}

function argumentRuns({ calls }, bytes) {
  return calls.flatMap((call) => {
    const head = bytes.subarray(call.start, call.end);
    const end = call.start + Math.max(0, head.indexOf("(".charCodeAt(0)));
    const about = `name of call ${call.index}`;
    const name = { start: call.start, end, score: call.name_score, about };

    return [name, ...call.arguments.map((argument) =>
      ({ ...argument, about: `argument ${argument.index} of ${call.name}` }))];
  }).filter(({ start, end }) => end > start);
}

const callRuns = ({ calls }) => calls.map((call) => ({ ...call, about: `call ${call.index}` }));

const RUNS = { token: tokenRuns, argument: argumentRuns, call: callRuns };

function runElement(run, index, text, scale) {
  const span = element("span", { className: "token" }, text);

  span.dataset.index = index;
  span.classList.toggle("touching", runs[index + 1]?.start === run.end);
  if (!text) span.dataset.mark = run.mark.replace("\n", "↵").replace(" ", "␣");
  else if (/^ *\n/.test(text)) span.dataset.mark = "↵";
  if (scale > 0) {
    const heat = Math.min(1, Math.abs(run.score) / scale);

    span.classList.add(tone(run.score));
    span.classList.toggle("slight", heat < SLIGHT_HEAT);
    span.style.setProperty("--heat", heat);
  }
  return span;
}

function cutElement(message) {
  const cut = element("span", { className: "cut" });

  cut.dataset.mark = message;
  return cut;
}

function unreadPart(bytes, start, truncated) {
  const end = Math.min(bytes.length, start + MOST_UNREAD_BYTES);
  const parts = [textOf(bytes, { start, end })];

  if (truncated) {
    parts.unshift(cutElement("Cut here: the model does not see the last " +
                             `${count(bytes.length - start)} of ${count(bytes.length)} bytes`));
  }
  if (end < bytes.length) parts.push(cutElement(`${count(bytes.length - end)} more bytes`));
  return parts;
}

function draw() {
  const { bytes, result } = shown;
  const grain = result.reliable ? choiceOf(ui.grain) : "token";
  const lastRead = result.tokens.reduce((last, { end }) => Math.max(last, end), 0);
  const limit = result.truncated ? lastRead : bytes.length;
  const parts = [];
  let at = 0;

  // The last call, and its arguments, may go on past the cut.
  runs = RUNS[grain](result, bytes)
    .filter((run) => grain === "token" || run.start < limit)
    .map((run) => ({ ...run, end: Math.max(run.start, Math.min(run.end, limit)) }));
  chosen = -1;

  // The model's own markers can score far more than any text, and would wash it all out.
  const scored = result.reliable ? runs.filter((run) => run.end > run.start) : [];
  const scale = scored.reduce((largest, run) => Math.max(largest, Math.abs(run.score)), 0);

  runs.forEach((run, index) => {
    run.element = runElement(run, index, textOf(bytes, run), scale);
    parts.push(textOf(bytes, { start: at, end: run.start }), run.element);
    at = run.end;
  });
  parts.push(textOf(bytes, { start: at, end: lastRead }),
             ...unreadPart(bytes, Math.max(at, lastRead), result.truncated));
  ui.text.replaceChildren();
  parts.forEach((part) => ui.text.append(part));
  ui.grain.hidden = !result.reliable;
  ui.legend.hidden = scale === 0;
  ui.lowest.textContent = signed(-scale);
  ui.highest.textContent = signed(scale);
  ui.detail.textContent = "Point at the text, or step through it with the left and right arrows.";
}

// `result` is an attribution. One that is not `reliable` needs only `tokens`, and gets no colour.
export function showProgram(bytes, result) {
  shown = { bytes, result };
  draw();
}

function choose(index) {
  const { element: span, about, mark, start, end, score } = runs[index];
  const text = span.textContent || mark;
  const facts = [JSON.stringify(text.length > 40 ? `${text.slice(0, 40)}…` : text), about];

  facts.push(end > start ? `bytes ${start} to ${end}` : "not in the text");
  if (shown.result.reliable) facts.push(`score ${signed(score)}`);
  runs[chosen]?.element.classList.remove("chosen");
  span.classList.add("chosen");
  chosen = index;
  ui.detail.textContent = facts.join(" · ");
}

ui.grain.onchange = draw;
ui.text.onpointermove = ui.text.onpointerdown = ({ target }) => {
  if (target.matches(".token:not(.chosen)")) choose(Number(target.dataset.index));
};
ui.text.onkeydown = (event) => {
  const last = runs.length - 1;
  const wanted = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: last }[event.key];

  if (wanted === undefined || event.altKey || last < 0) return;
  event.preventDefault();
  choose(Math.max(0, Math.min(last, wanted)));
  runs[chosen].element.scrollIntoView({ block: "nearest" });
};
