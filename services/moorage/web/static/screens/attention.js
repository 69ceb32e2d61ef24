// What needs attention, each case with what can be done about it.

import { choice, offset } from "../address.js";
import { el } from "../dom.js";
import { age, number } from "../format.js";
import { ROWS, pager } from "../table.js";
import { action, chip, heading, joined, link, nodeLink, note, requestLink } from "../widgets.js";
import { settleButtons } from "./moves.js";

const rebalance = (text, goal) => action(text, "rebalance", { goal }, { style: "small" });
const onNode = (text, name) => ({ node }) => action(text, name, { node }, { style: "small" });

// For each kind: its title, a button for all its cases, and the buttons of one.
const KINDS = {
  unheard: ["Nothing is heard"],
  failover: ["A failure would not be survived"],
  fenced: ["Nodes to be fenced", null, onNode("Mark as down", "node_down")],
  unreachable: ["Unreachable nodes", null, onNode("Mark as down", "node_down")],
  reconciling: ["Agents awaited"],
  stalled: ["Stalled moves", null, (each) => settleButtons({ ...each, from: each.node })],
  violation: ["Broken rules", () => rebalance("Repair", "repair")],
  overfilled: ["Overfilled nodes", () => rebalance("Repair", "repair")],
  down: ["Nodes down"],
  hot: ["Hot nodes", () => rebalance("Rebalance", "balance")],
  blocked: ["Blocked drains", null, onNode("Call off", "uncordon")],
  drift: ["Drift"],
  failing: ["Failed starts"],
  waiting: ["Long waits"],
  paused: ["Moves are paused", () => action("Resume", "resume", {}, { sends: ["configure"], style: "small" })],
};

const UNCOUNTED = ["unheard", "failover", "paused"];
// The page of a node or a request shows the others in its own way.
const OF_ONE = ["fenced", "unreachable", "reconciling", "stalled", "violation", "overfilled"];

export function concernWords(each) {
  const subject = joined([each.id !== undefined && requestLink(each), each.node !== undefined && nodeLink(each.node)], " on ");
  return el("div.words", subject.length && [el("span.subject", subject), " "], each.detail, each.since && el("span.muted", ` (${age(each.since)})`));
}

function group({ kind, is_urgent: isUrgent, total, items }, isWhole) {
  const [title, forAll, forOne] = KINDS[kind];
  const more = !isWhole && total > items.length && link({ view: "attention", kind }, `All ${number(total)}`);
  return el(
    `div.concern.${isUrgent ? "urgent" : ""}`,
    el("div.kind", el("h3", title, " ", !UNCOUNTED.includes(kind) && chip(number(total), isUrgent ? "bad" : "warn")), el("div.controls", forAll?.(), more)),
    el("div.cases", items.map((each) => el("div.case", concernWords(each), el("div.controls", forOne?.(each))))),
  );
}

export function attentionCard({ groups, is_complete: isComplete }, isWhole = false) {
  const body = groups.length ? groups.map((each) => group(each, isWhole)) : isComplete && el("p.all-well", "Nothing needs attention.");
  const doubt = !isComplete && note("Whether a failure would be survived is still being worked out.");
  return el("section.card.attention", { "aria-label": "Needs attention" }, groups.length && !isWhole && el("h2", "Needs attention"), body, doubt);
}

/** The card for one node or request, if anything is wrong with it. */
export async function troubleOf(read, subject) {
  const found = await read("attention", { ...subject, kind: OF_ONE });
  return found.groups.length && attentionCard(found);
}

export async function attention(read) {
  const kind = choice("kind", [null, ...Object.keys(KINDS)]);
  const found = await read("attention", { kind, offset: kind && offset(), limit: ROWS });
  return [heading("Needs attention"), attentionCard(found, kind !== null), kind && pager(found.groups[0]?.total ?? 0)];
}
