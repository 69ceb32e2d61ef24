// The columns that a node's and a request's members share.

import { el } from "../dom.js";
import { amounts, roughly } from "../format.js";
import { action, nodeLink, stateChip } from "../widgets.js";

export function memberState({ isStopped, incoming, moving_to: to, cores, devices }) {
  const holds = [cores?.length && `cores ${cores.join(", ")}`, devices?.length && `on ${devices.map(({ id }) => id).join(", ")}`];
  if (isStopped) return stateChip("stopped");
  if (incoming) return stateChip("moving", "moving in");
  if (to) return [stateChip("moving"), " to ", nodeLink(to)];
  return [stateChip("running"), el("span.muted", ` ${holds.filter(Boolean).join(" · ")}`)];
}

const means = (measured) => Object.fromEntries(Object.entries(measured).map(([name, { used }]) => [name, used]));

export const usedColumn = (members) =>
  members.some(({ measured }) => measured) && { title: "Used", style: "wide", cell: ({ measured }) => measured && amounts(means(measured), roughly) };

export function memberButtons({ id, index, isStopped, incoming, moving_to: to }) {
  const button = (text, name) => action(text, name, { id, index }, { style: "small" });
  return el("div.controls.end", isStopped ? button("Start", "start") : !incoming && [!to && button("Move", "move"), button("Stop", "stop")]);
}
