// A small chart of a trend. It stretches to any width, so its words stand outside the drawing.

import { el } from "./dom.js";
import { moment } from "./format.js";

const SIZE = 1000;
const FEWEST_STEPS = 10;

function timeLabel(time, seconds) {
  const options = seconds > 2 * 86_400 ? { month: "short", day: "numeric" } : { hour: "2-digit", minute: "2-digit" };
  return new Date(1000 * time).toLocaleString(undefined, options);
}

/** Runs of points with no gap between them, as [start, end, value]. */
function runsOf(points, step, read) {
  const runs = [];
  points.forEach((point, i) => {
    const value = read(point);
    if (value == null) return;
    const run = runs.at(-1)?.at(-1)[1] === point.at ? runs.at(-1) : runs[runs.push([]) - 1];
    const next = points[i + 1]?.at ?? Infinity;
    // The last stored step may end a moment before the point for now.
    run.push([point.at, next - point.at < 2 * step ? next : point.at + step, value]);
  });
  return runs;
}

/** `series` are `{ name, style, read(point) }`, and `show` words a value. */
export function chart(title, { points, step, since: earliest }, series, show) {
  const latest = points.at(-1);
  const known = series.filter(({ read }) => points.some((point) => read(point) != null));
  const highest = Math.max(0, ...known.flatMap(({ read }) => points.map((point) => read(point) ?? 0)));
  // A young pool's few steps would be a sliver at the edge of the whole span.
  const since = Math.max(earliest, Math.min(points[0].at, latest.at - FEWEST_STEPS * step));
  const seconds = latest.at + step - since;
  const x = (time) => ((SIZE * (time - since)) / seconds).toFixed(1);
  const y = (value) => (SIZE - (SIZE * value) / (highest || 1)).toFixed(1);

  const drawn = known.map(({ style, read }) =>
    runsOf(points, step, read).map((run) => {
      const line = run.map(([start, end, value]) => `${x(start)},${y(value)} ${x(end)},${y(value)}`).join(" ");
      return [
        el(`path.area.${style}`, { d: `M${x(run[0][0])},${SIZE} ${line} ${x(run.at(-1)[1])},${SIZE}` }),
        el(`path.line.${style}`, { d: `M${line}` }),
      ];
    }),
  );
  const words = (point) => known.map(({ name, read }) => `${name} ${read(point) == null ? "unknown" : show(read(point))}`).join(", ");
  const tips = points.map((point) =>
    el("rect", { x: x(point.at), width: (SIZE * step) / seconds, height: SIZE }, el("title", `${moment(point.at)}: ${words(point)}`)),
  );
  const keys = known.map(({ name, style, read, summary }) =>
    el("span", el(`i.key.${style}`), `${name} `, el("b", summary ?? (read(latest) == null ? "–" : show(read(latest))))),
  );
  const attributes = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}. Now: ${words(latest)}.` };
  return el(
    "figure.chart",
    el("figcaption", el("h3", title), el("div.legend", keys)),
    el("div.plot", el("div.scale", el("span", highest ? show(highest) : " "), el("span", "0")), el("svg", attributes, drawn, tips)),
    el("div.times", el("span", timeLabel(since, seconds)), el("span", timeLabel(since + seconds / 2, seconds)), el("span", "now")),
  );
}
