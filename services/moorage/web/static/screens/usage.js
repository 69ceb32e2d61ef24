// Measured use: the hottest nodes and members, and work that is booked far above its use.

import { choice } from "../address.js";
import { el } from "../dom.js";
import { amount, amounts, counted, number, numbered, roughly } from "../format.js";
import { seesAll } from "../session.js";
import { ROWS, table } from "../table.js";
import { action, card, heading, link, meter, nodeLink, note, picker, requestLink } from "../widgets.js";

const DAYS = [["7", "a week or more"], ["1", "a day or more"], ["0", "any time"]];

function oversizedCard({ items, count, frees, days, too_new: tooNew }) {
  const columns = [
    { title: "Request", style: "name", cell: requestLink },
    { title: "Booked", style: "wide", cell: ({ resources }) => amounts(resources) },
    { title: "Peak", style: "wide", cell: ({ peak }) => amounts(peak, roughly) },
    { title: "Would fit in", cell: ({ fits }) => amounts(fits) },
    { title: "", cell: ({ id, resources, fits }) => el("div.controls.end", action("Resize", "resize", { id, resources, wanted: fits }, { style: "small" })) },
  ];
  return card(
    "Booked far above their use",
    picker("Measured for", "days", DAYS, String(days)),
    count ? [note(`Resizing ${counted(count, "request")} would free ${amounts(frees)}.`), table(columns, items)] : note("No request is known to be."),
    tooNew && note(`Left out, as measured for too short a time: ${counted(tooNew, "request")}.`),
  );
}

export async function usage(read) {
  const by = choice("by", ["cpu", "memory"]);
  const [top, oversized] = await Promise.all([read("top", { by }), read("oversized", { days: choice("days", DAYS.map(([days]) => days)), limit: ROWS }, Infinity)]);
  const nodes = [
    { title: "Node", style: "name", cell: ({ id }) => nodeLink(id) },
    { title: "Used", cell: ({ measured }) => meter(measured[by].share) },
    { title: "Booked", cell: ({ used, capacity }) => meter(used[by] / capacity[by]) },
  ];
  const members = [
    { title: "Member", style: "name", cell: requestLink },
    { title: "Node", style: "name", cell: ({ node }) => nodeLink(node) },
    { title: "Used", style: "figure", cell: ({ measured }) => roughly(by, measured[by].used) },
    { title: "Booked", style: "figure", cell: ({ resources }) => amount(by, resources[by] ?? 0) },
  ];
  const head = heading("Measured use", el("span.muted", `${number(top.reporting)} of ${counted(top.reporting + top.silent, "member")} report`), picker("Resource", "by", [["cpu", "cpu"], ["memory", "memory"]], by));
  if (!top.reporting) return [head, el("section.card", note(`No member reports its use of ${by}. An agent does so by itself, and so can any program, with the `, el("code", "usage"), " command."))];
  const all = (view) => link({ view, sort: "used", resource: by }, "All");
  return [
    head,
    el("div.pair", seesAll() && card("Hottest nodes", all("nodes"), table(nodes, top.nodes)), card("Hottest members", all("requests"), table(members, numbered(top.members)))),
    oversizedCard(oversized),
  ];
}
