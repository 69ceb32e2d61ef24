// Booked and used, waits and moves, over time.

import { choice, param } from "../address.js";
import { chart } from "../chart.js";
import { el } from "../dom.js";
import { amount, duration, inOrder, number, own } from "../format.js";
import { filterChip, heading, note, picker } from "../widgets.js";

export const TREND_SECONDS = 30;
const SPANS = ["day", "hour", "week", "month"];
const resourcesOf = ({ points }) => inOrder(points.flatMap(({ capacity, booked }) => Object.keys({ ...capacity, ...booked })));

export function resourceChart(trend, name = resourcesOf(trend)[0] ?? "cpu") {
  const series = [
    { name: "booked", style: "booked", read: (point) => own(point.booked, name) ?? 0 },
    { name: "used", style: "used", read: (point) => own(point.used, name) },
    { name: "capacity", style: "limit", read: (point) => own(point.capacity, name) },
  ];
  return chart(name, trend, series, (value) => amount(name, value));
}

export const waitingChart = (trend) => chart("Waiting", trend, [{ name: "members", style: "waits", read: (point) => point.waiting }], number);

function movesChart(trend) {
  const started = number(trend.points.reduce((sum, point) => sum + point.moves, 0));
  const series = [
    { name: "started", style: "booked", read: (point) => point.moves, summary: `${started} in all` },
    { name: "under way", style: "used", read: (point) => point.moving },
  ];
  return chart("Moves", trend, series, number);
}

export async function trends(read) {
  const [span, tenant] = [choice("span", SPANS), param("tenant") || null];
  const trend = await read("trends", { span, tenant }, TREND_SECONDS);
  const charts = [
    ...resourcesOf(trend).map((name) => resourceChart(trend, name)),
    waitingChart(trend),
    chart("Longest wait", trend, [{ name: "waited", style: "waits", read: (point) => point.longest_wait }], duration),
    movesChart(trend),
  ];
  return [
    heading("Trends", filterChip("tenant", tenant), picker("The last", "span", ["hour", "day", "week", "month"].map((each) => [each, each]), span)),
    el("div.pair", charts.map((each) => el("section.card", each))),
    note(`Each step is ${duration(trend.step)}. It shows the mean of amounts, and the highest of waits and moves under way.`),
  ];
}
