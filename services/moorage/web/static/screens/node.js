// One node: how full it is, its work, its devices and its history.

import { param } from "../address.js";
import { el } from "../dom.js";
import { age, amounts, member, number, numbered, percent } from "../format.js";
import { seesAll } from "../session.js";
import { pagedTable } from "../table.js";
import { action, card, chip, facts, gauge, heading, namedLink, note, resourceGauges, stateChip, tenantLink } from "../widgets.js";
import { troubleOf } from "./attention.js";
import { gone, historyCard, readHistory, readOne } from "./history.js";
import { memberButtons, memberState, usedColumn } from "./members.js";
import { labelChips } from "./nodes.js";

function buttons({ id: node, state, members }) {
  return [
    state === "open" && action("Cordon", "cordon", { node }),
    ["cordoned", "draining"].includes(state) && action(state === "draining" ? "Call off the drain" : "Uncordon", "uncordon", { node }),
    state !== "down" && members > 0 && action("Drain", "drain", { node }),
    state === "down" ? action("Bring back", "bring_back", { node }, { sends: ["node"] }) : action("Mark as down", "node_down", { node }),
  ];
}

function drainCard({ planned, blocked, stuck, outlook, plan }) {
  const progress = blocked ? "It is blocked." : plan ? `Its plan has ${number(plan.count)} moves.` : planned ? "It is under way." : "Moves are being sought.";
  return card("Drain", blocked && chip("blocked", "bad"), el("p", progress), el("ul", stuck.map((cause) => el("li", cause))), outlook && note(outlook));
}

const device = (each) =>
  el("div.row", gauge([el("b", each.id), " ", chip(each.kind)], `${percent(each.fullness)} taken`, each.fullness), note(`${amounts(each.used)} of ${amounts(each.capacity)}`));

export async function node(read) {
  const id = param("node");
  const [shown, past, trouble] = await Promise.all([readOne(read, "node", id), readHistory(read, { node: id }), troubleOf(read, { node: id })]);
  if (!shown) return gone("node", id, past);
  const work = numbered([...shown.work, ...shown.stopped.map((each) => ({ ...each, isStopped: true }))]);
  const columns = [
    { title: "Member", style: "name", cell: namedLink },
    { title: "State", cell: memberState },
    seesAll() && { title: "Tenant", style: "name.wide", cell: ({ tenant }) => tenant && tenantLink(tenant) },
    { title: "Booked", style: "wide", cell: ({ resources }) => resources && amounts(resources) },
    usedColumn(work),
    { title: "", cell: memberButtons },
  ];
  const about = facts(
    ["Labels", Object.keys(shown.labels).length && el("div.chips", labelChips(shown))],
    ["Taints", shown.taints.length && el("div.chips", shown.taints.map((taint) => chip(taint, "warn")))],
    ["Agent", shown.heard ? `heard ${age(shown.heard)} ago` : shown.agent === null && "none"],
    ["Stopping", shown.stopping.map(member).join(", ")],
  );
  return [
    heading(id, [stateChip(shown.state), shown.hot && stateChip("hot")], buttons(shown)),
    trouble,
    el(
      "div.columns.side-first",
      el(
        "div.stack",
        shown.drain && drainCard(shown.drain),
        card(seesAll() ? "Work" : "Your work", null, work.length ? pagedTable(columns, work) : note("No work is here.")),
        historyCard(past),
      ),
      el(
        "div.stack",
        card("Resources", null, resourceGauges(shown), about),
        shown.devices.length && card("Devices", null, shown.devices.map(device)),
        shown.drift.length && card("Drift", null, shown.drift.map((each) => el("div.row.spread", el("span", member(each)), chip(each.kind, "warn")))),
      ),
    ),
  ];
}
