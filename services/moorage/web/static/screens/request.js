// One request: its members and their nodes, its size, rules and use, why it waits, and its history.

import { param } from "../address.js";
import { el } from "../dom.js";
import { age, amount, amounts, counted, inOrder, member, moment, number, own, roughly, sentence } from "../format.js";
import { isAgent } from "../session.js";
import { pagedTable } from "../table.js";
import { action, card, chip, facts, gauge, heading, nodeLink, note, otherName, tenantLink } from "../widgets.js";
import { troubleOf } from "./attention.js";
import { gone, historyCard, readHistory, readOne } from "./history.js";
import { memberButtons, memberState, usedColumn } from "./members.js";
import { phaseChips, tagChips } from "./requests.js";

const part = (title, rows) => rows.length && [el("h3", title), el("div", rows)];

function whyCard(request, why) {
  const fix = ({ detail, commands }) =>
    el(
      "div.row.spread",
      el("span", detail),
      commands.length && action("Preview", "fix", { id: request.id, detail, commands }, { sends: commands.map(({ type }) => type), style: "small" }),
    );
  const ruledOut = ({ cause, nodes }) => gauge(cause, `${number(nodes)} of ${counted(why.nodes, "node")}`, nodes / why.nodes, "");
  return card(
    "Why it waits",
    chip(request.reason, "warn"),
    el("p", sentence(request.detail), el("span.muted", ` It has waited for ${age(request.since)}.`)),
    why && [
      why.expected_start && el("p", `It is expected to start at ${moment(why.expected_start)}.`),
      part("What would let it start", why.fixes.map(fix)),
      part("What would help", why.hints.map(fix)),
      part("Ruled out by", why.ruled_out.map(ruledOut)),
      part("Nearest misses", why.nearest.map((miss) => el("div.row", nodeLink(miss.node), " ", el("span.muted", miss.detail)))),
    ],
  );
}

function sizeCard({ resources, measured }) {
  const line = (name) => {
    const [booked, use] = [resources[name], own(measured, name)];
    const row = el("div.spread", el("span", name), el("b", amount(name, booked)));
    return el("div.resource", row, use && gauge("", `${roughly(name, use.used)} used, ${roughly(name, use.peak)} at its peak`, use.used / booked, "used"));
  };
  return card("Each member", null, inOrder(Object.keys(resources)).map(line), !measured && note("No use has been reported."));
}

function rulesCard({ rules_in_words: rules }) {
  const row = ({ rule, soft, holds }) =>
    el("div.row.spread", el("span", rule, soft && el("span.muted", " (soft)")), holds ? chip("holds", "good") : chip("broken", soft ? "warn" : "bad"));
  return card("Rules", null, rules.length ? rules.map(row) : note("It may run on any node with room."));
}

const aboutCard = (request) =>
  card("About", null, facts(
    ["Tenant", tenantLink(request.tenant)],
    ["Priority", `${number(request.priority)}${request.evictable ? ", evictable" : ""}`],
    ["Tags", request.tags.length && el("div.chips", tagChips(request))],
    ["On exit", request.on_exit],
    ["Stopping", request.stopping.map((each) => `${member(each)} on ${each.node}`).join(", ")],
  ), request.meta && [el("h3", "Meta"), el("pre", JSON.stringify(request.meta, null, 2))]);

export async function request(read) {
  const id = param("request");
  const [shown, past, trouble] = await Promise.all([readOne(read, "request", id), readHistory(read, { id }), troubleOf(read, { id })]);
  if (!shown) return gone("request", id, past);
  const why = shown.waiting && !isAgent() && (await readOne(read, "why", id));
  const members = [...shown.members, ...shown.stopped_members.map((each) => ({ ...each, isStopped: true }))].sort((a, b) => a.index - b.index);
  const columns = [
    { title: "Index", cell: ({ index }) => String(index) },
    { title: "Node", style: "name", cell: ({ node }) => node && nodeLink(node) },
    { title: "State", cell: memberState },
    usedColumn(members),
    { title: "", cell: memberButtons },
  ];
  const buttons = [
    shown.stopped && action("Start", "start", { id }, { style: "primary" }),
    shown.running + shown.waiting > 0 && action("Stop", "stop", { id }),
    action("Scale", "scale", { id, count: shown.count }),
    action("Resize", "resize", { id, resources: shown.resources }),
    action("Release", "release", { id }, { style: "danger" }),
  ];
  return [
    heading(id, [otherName({ ...shown, names: shown.facts?.names }), phaseChips(shown)], buttons),
    trouble,
    el(
      "div.columns",
      el(
        "div.stack",
        shown.waiting && whyCard(shown, why),
        shown.failure && card("Its last failure", el("span.muted", moment(shown.failure.at)), el("p.bad", shown.failure.detail)),
        members.length && card("Members", el("span.muted", `${amounts(shown.resources)} each`), pagedTable(columns, members)),
        historyCard(past),
      ),
      el("div.stack", sizeCard(shown), rulesCard(shown), aboutCard(shown)),
    ),
  ];
}
