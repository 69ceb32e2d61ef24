// The table of nodes, the fullest first.

import { choice, param } from "../address.js";
import { el } from "../dom.js";
import { counted, inOrder, number, own } from "../format.js";
import { seesAll } from "../session.js";
import { asked, pager, table } from "../table.js";
import { chipLink, filterBox, filterChip, heading, meter, nodeLink, note, picker, stateChip } from "../widgets.js";

const STATES = ["open", "cordoned", "draining", "reconciling", "unreachable", "down"];
const MOST_COLUMNS = 4;

export const labelChips = ({ labels }, most) =>
  Object.entries(labels).slice(0, most).map(([key, value]) => chipLink({ view: "nodes", label: `${key}=${value}` }, `${key}=${value}`));

function fullest({ fullness }) {
  const [name, share] = Object.entries(fullness).reduce((a, b) => (b[1] > a[1] ? b : a), ["", -1]);
  return el("div.fullest", meter(share < 0 ? undefined : share), el("span.muted", share > 0 && name));
}

export async function nodes(read) {
  const query = { ...asked(["booked", "id", "state", "members", "used"]), state: choice("state", [null, ...STATES]), label: param("label") };
  const page = await read("tables/nodes", query);
  const resources = inOrder(page.resources);
  const isMeasured = (name) => page.items.some((node) => own(node.measured, name));
  const booked = (name) => ({
    title: isMeasured(name) ? `${name} booked` : name, sort: "booked", resource: name, style: name === query.resource ? "" : "wide", cell: (node) => meter(own(node.fullness, name)),
  });
  const used = (name) =>
    isMeasured(name) &&
    { title: `${name} used`, sort: "used", resource: name, style: "wide", cell: (node) => meter(node.measured?.[name]?.share) };
  const columns = [
    { title: "Node", sort: "id", style: "name", cell: (node) => nodeLink(node.id) },
    { title: "State", sort: "state", cell: (node) => el("div.chips", stateChip(node.state), node.hot && stateChip("hot")) },
    { title: seesAll() ? "Members" : "Yours", sort: "members", style: "figure.wide", cell: (node) => number(node.members) },
    { title: "Fullest", sort: "booked", cell: fullest },
    ...resources.filter((name, i) => i < MOST_COLUMNS || name === query.resource).map(booked),
    used("cpu"),
    used("memory"),
    { title: "Labels", style: "wide", cell: (node) => el("div.chips", labelChips(node, 3)) },
  ];
  return [
    heading("Nodes", el("span.muted", counted(page.total, "node"))),
    el(
      "section.card",
      el(
        "div.filters",
        filterBox("Filter by name or label", query.q),
        picker("State", "state", [["", "any"], ...STATES.map((each) => [each, each])], query.state),
        picker("Resource", "resource", [["", "fullest"], ...resources.map((each) => [each, each])], query.resource),
        filterChip("label", query.label),
      ),
      page.total ? table(columns, page.items, query) : note("No node matches."),
      pager(page.total),
    ),
  ];
}
