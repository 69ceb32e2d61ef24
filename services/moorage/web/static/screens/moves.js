// The moves under way.

import { changed, param } from "../address.js";
import { el } from "../dom.js";
import { age, numbered } from "../format.js";
import { ROWS, table } from "../table.js";
import { action, heading, nodeLink, note, requestLink, stateChip } from "../widgets.js";

export const settleButtons = (move) => [
  action("It arrived", "move_done", move, { style: "small" }),
  action("It did not", "move_failed", move, { style: "small" }),
];

export const ROUTE = [
  { title: "Work", style: "name", cell: requestLink },
  { title: "From", style: "name", cell: (move) => nodeLink(move.from) },
  { title: "To", style: "name", cell: (move) => nodeLink(move.to) },
];

export async function moves(read) {
  const page = await read("moves", { after: param("after"), limit: ROWS });
  const columns = [
    ...ROUTE,
    { title: "Cause", style: "wide", cell: ({ cause }) => cause.replace("_", " ") },
    { title: "For", style: "wide", cell: ({ since }) => age(since) },
    { title: "State", cell: (move) => el("div.controls", stateChip(move.state), move.state === "stalled" && settleButtons(move)) },
  ];
  const step = (text, after) => el("a.button", { href: changed({ after }) }, text);
  return [
    heading("Moves", null, action("Rebalance", "rebalance", {}, { style: "primary" })),
    el(
      "section.card",
      page.items.length ? table(columns, numbered(page.items)) : note("Nothing is moving."),
      el("div.pager", param("after") && step("Oldest", null), page.next && step("Newer", page.next)),
    ),
  ];
}
