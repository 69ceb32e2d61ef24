// Tables. The server sorts and pages; the headings and the pager are links.

import { changed, choice, offset, param } from "./address.js";
import { el } from "./dom.js";
import { number } from "./format.js";

export const ROWS = 50;
const RISING = ["id", "tenant"];
const firstOrder = (sort) => (RISING.includes(sort) ? "ascending" : "descending");

/** The sort and the page that the address asks for. The first of `sorts` is the default. */
export function asked(sorts) {
  const sort = choice("sort", sorts);
  const order = choice("order", [firstOrder(sort), "ascending", "descending"]);
  return { sort, order, resource: param("resource") || null, q: param("q"), offset: offset(), limit: ROWS };
}

function head({ title, sort, resource = null, style = "" }, query) {
  if (!sort) return el(`th.${style}`, { scope: "col" }, title);
  const isCurrent = sort === query.sort && resource === query.resource;
  const order = !isCurrent ? firstOrder(sort) : query.order === "ascending" ? "descending" : "ascending";
  const href = changed({ sort, resource, order, offset: null });
  return el(`th.${style}`, { scope: "col", "aria-sort": isCurrent && query.order }, el("a", { href }, title));
}

/** A column is `{ title, cell(row), sort, resource, style }`. Those styled "wide" go on a phone. */
export function table(columns, rows, query) {
  const shown = columns.filter(Boolean);
  return el(
    "div.table",
    el(
      "table",
      el("thead", el("tr", shown.map((column) => head(column, query)))),
      el("tbody", rows.map((row) => el("tr", shown.map(({ cell, style = "" }) => el(`td.${style}`, cell(row)))))),
    ),
  );
}

export function pager(total, name = "offset") {
  const first = offset(name);
  if (total <= ROWS && !first) return null;
  const step = (text, start, exists) =>
    el("a.button", exists ? { href: changed({ [name]: start || null }) } : { "aria-disabled": "true" }, text);
  const last = Math.max(0, Math.ceil(total / ROWS) - 1) * ROWS;
  const range = first < total ? `${number(first + 1)}–${number(Math.min(total, first + ROWS))}` : "None";
  return el(
    "div.pager",
    el("span.muted", `${range} of ${number(total)}`),
    step("Previous", Math.min(last, Math.max(0, first - ROWS)), first > 0),
    step("Next", first + ROWS, first + ROWS < total),
  );
}

/** For a list that came whole. */
export const pagedTable = (columns, rows, name = "offset") =>
  [table(columns, rows.slice(offset(name), offset(name) + ROWS)), pager(rows.length, name)];
