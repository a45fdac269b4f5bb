// The view of the campaigns, with the lift that each has measured.
import { drawChart } from "./chart.js";
import { ask, count, element, figure, ui } from "./common.js";
import { watch, whenChanged } from "./watch.js";

const times = (lift) => (lift === null ? "not known yet" : `${lift.toFixed(1)}×`);

function drawLift(sheet, history) {
  const chart = element("figure", {},
    element("figcaption", {}, element("h2", {}, "Lift, by the number of measured runs")));
  const entries = history.map(({ measured, lift }) => ({ at: measured, metrics: lift }));

  sheet.append(chart);
  drawChart(chart, { Lift: (lift) => lift }, entries, {
    top: 4 * Math.ceil(Math.max(1, ...history.map(({ lift }) => lift)) / 4),
    yTick: (lift) => `${lift}×`,
    xTick: (runs) => count(Math.round(runs)),
    value: times,
  });
}

function showCampaign({ name, executions, finds, scored, chosen, draws, lift, random, history }) {
  const sheet = element("section", {},
    element("h2", {}, name),
    element("dl", { className: "figures" },
      figure("Lift", times(lift), `against ${count(Math.round(random.finds))} random finds`),
      figure("Executions", count(executions), `${count(finds)} found new coverage`),
      figure("Chosen", count(chosen), `of ${count(scored)} scored`),
      figure("Draws", count(draws), "for each that runs")));

  ui.campaigns.append(sheet);
  if (history.length > 0) drawLift(sheet, history);
}

async function refresh(signal) {
  const { campaigns } = await ask("v1/campaigns", undefined, signal);

  ui["no-campaigns"].hidden = campaigns.length > 0;
  whenChanged("campaigns", [campaigns, ui.campaigns.clientWidth], () => {
    ui.campaigns.replaceChildren();
    campaigns.forEach(showCampaign);
  });
}

export const watchCampaigns = () => watch(refresh, ui.campaigns);
