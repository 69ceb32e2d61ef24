// What has happened to the pool, a node or a request, the latest first.

import { changed, param } from "../address.js";
import { el } from "../dom.js";
import { eventChip, eventWords } from "../events.js";
import { moment, numbered } from "../format.js";
import { ROWS, table } from "../table.js";
import { card, heading, note } from "../widgets.js";

const COLUMNS = [
  { title: "When", style: "time", cell: ({ at }) => at != null && moment(at) },
  { title: "What", style: "prose", cell: (event) => [eventChip(event), " ", eventWords(event)] },
  { title: "By", style: "name.wide", cell: ({ by }) => by },
];

export function readHistory(read, subject, limit = 15) {
  const after = /^\d{1,15}$/.test(param("before") ?? "") ? param("before") : null;
  return read("history", { ...subject, after, limit, order: "newest" });
}

function historyTable({ items, next, whole_since: wholeSince }) {
  const step = (text, before) => el("a.button", { href: changed({ before }) }, text);
  return [
    items.length ? table(COLUMNS, numbered(items)) : note("Nothing is recorded."),
    !next && wholeSince && note(`Events before ${moment(wholeSince)} may be missing.`),
    el("div.pager", param("before") && step("Latest", null), next && step("Older", next)),
  ];
}

export const historyCard = (page) => card("History", null, historyTable(page));

export async function history(read) {
  return [heading("History"), el("section.card", historyTable(await readHistory(read, {}, ROWS)))];
}

/** Reads one node or request, or gives null if it is not there. */
export const readOne = (read, kind, id) => read(kind, { id }).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

export const gone = (kind, id, past) => [heading(id), note(`The pool has no such ${kind} now.`), historyCard(past)];
