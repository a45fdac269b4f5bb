// A line chart, by default of shares over the versions in a classifier's history.
import { element, percent } from "./common.js";

const HEIGHT = 190;
const MARGIN = { top: 10, right: 8, bottom: 22, left: 38 };
const PIXELS_PER_TICK = 130;
const DAY_SECONDS = 86400;

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);

  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function clockTime(seconds, withDate) {
  const date = withDate ? { month: "short", day: "numeric" } : {};
  const time = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };

  return new Date(1000 * seconds).toLocaleString("en", { ...date, ...time });
}

// `top` is the highest value, and the functions give the texts of ticks and of values.
const SHARES_OVER_TIME = {
  top: 1,
  yTick: (share) => `${100 * share}%`,
  xTick: (at, span) => clockTime(at, span > DAY_SECONDS),
  value: percent,
};

const y = (share) => MARGIN.top + (1 - share) * (HEIGHT - MARGIN.top - MARGIN.bottom);

function axes(x, [first, last], width, { top, yTick, xTick }) {
  const intervals = last > first ? Math.max(1, Math.floor(width / PIXELS_PER_TICK) - 1) : 0;
  const parts = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    shape("line", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(share), y2: y(share) }),
    shape("text", { x: MARGIN.left - 6, y: y(share) + 4, "text-anchor": "end" }, yTick(top * share)),
  ]);

  for (let i = 0; i <= intervals; i++) {
    const at = first + ((last - first) * i) / (intervals || 1);
    const anchor = intervals > 0 && { 0: "start", [intervals]: "end" }[i];

    parts.push(shape("text", { x: x(at), y: HEIGHT - 5, "text-anchor": anchor || "middle" },
                     xTick(at, last - first)));
  }
  return parts;
}

// The line joins the versions that served.
function curve(entries, read, x, top, index) {
  const known = entries.filter((entry) => read(entry.metrics) !== null);
  const place = (entry) => [x(entry.at), y(read(entry.metrics) / top)];
  const served = known.filter(({ event }) => event !== "rejected");

  return shape("g", { class: `series-${index}` },
    shape("polyline", { points: served.map(place).join(" ") }),
    ...known.map((entry) => {
      const [cx, cy] = place(entry);
      const r = entry.event === "rejected" ? 3 : known.length > 40 ? 1 : 2;

      return shape("circle", { cx, cy, r, class: entry.event ?? "" });
    }));
}

// `series` maps a name to a function of an entry's metrics. `entries` all have metrics, and there
// is at least one. The legend gives the values under the pointer, or else the last that served.
export function drawChart(figure, series, entries, scales = SHARES_OVER_TIME) {
  const width = figure.clientWidth;
  const times = entries.map(({ at }) => at);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const room = width - MARGIN.left - MARGIN.right;
  const x = (at) => MARGIN.left + room * (last > first ? (at - first) / (last - first) : 0.5);

  const readout = element("p", { className: "readout" });
  const cursor = shape("line", { class: "cursor", y1: y(1), y2: y(0) });
  const label = `${Object.keys(series).join(", ")} over time`;
  const svg = shape("svg", { width, height: HEIGHT, role: "img", "aria-label": label },
    ...axes(x, [first, last], width, scales), cursor,
    ...Object.values(series).map((read, i) => curve(entries, read, x, scales.top, i)));

  const point = (entry) => {
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(entry.at));
    readout.replaceChildren(...Object.entries(series).map(([name, read], i) =>
      element("span", { className: `series-${i}` },
        `${name} `, element("b", {}, scales.value(read(entry.metrics))))));
  };

  svg.onpointermove = svg.onpointerdown = ({ clientX }) => {
    const distance = ({ at }) => Math.abs(svg.getBoundingClientRect().left + x(at) - clientX);

    point(entries.reduce((a, b) => (distance(b) < distance(a) ? b : a)));
  };
  svg.onpointerleave = () =>
    point(entries.findLast(({ event }) => event !== "rejected") ?? entries.at(-1));
  svg.onpointerleave();
  figure.replaceChildren(figure.firstElementChild, readout, svg);
}
