// What the search has found.

import { param, pool, to } from "../address.js";
import { el } from "../dom.js";
import { counted, number } from "../format.js";
import { card, heading, link, nodeLinks, note, otherName, stateChip } from "../widgets.js";

const MOST_OTHER_POOLS = 20;
const OTHER_POOL_SECONDS = 30;

// For each kind: its title, where a hit leads, what is said of it, and the table that has them all.
const KINDS = {
  request: ["Requests", (request) => ({ request }), (hit, where) => [hit.nodes.length && ["on ", nodeLinks(hit, where), " · "], hit.tenant], "requests"],
  node: ["Nodes", (node) => ({ node }), ({ count }) => counted(count, "member"), "nodes"],
  tag: ["Tags", (tag) => ({ view: "requests", tag }), ({ count }) => counted(count, "request"), "requests"],
  tenant: ["Tenants", (tenant) => ({ view: "requests", tenant }), ({ count }) => counted(count, "request"), "tenants"],
  label: ["Labels", (label) => ({ view: "nodes", label }), ({ count }) => counted(count, "node"), "nodes"],
};

/** `where` has the pool, if that is another. */
function group({ kind, total, items }, q, where) {
  const [title, target, words, view] = KINDS[kind];
  const row = (hit) =>
    el("div.row.result", el("a.hit", { href: to({ ...where, ...target(hit.id) }) }, hit.id), otherName(hit), hit.state && stateChip(hit.state), el("span.muted", words(hit, where)));
  return card(where ? `${title} in ${where.pool}` : title, total > items.length && link({ ...where, view, q }, `All ${number(total)}`), items.map(row));
}

/** Whoever looks for a VM may not know which cluster it is in. */
async function inOtherPools(read, query) {
  const others = (await read("pools")).pools.filter((name) => name !== pool());
  const cardsOf = async (name) => (await read("search", { ...query, pool: name }, OTHER_POOL_SECONDS)).groups.map((each) => group(each, query.q, { pool: name }));
  const cards = await Promise.all(others.slice(0, MOST_OTHER_POOLS).map(cardsOf));
  const left = others.length - cards.length;
  return [note(`Nothing in this pool matches “${query.q}”.`), cards, left && note(`${counted(left, "other pool")} could hold it. Only the first ${MOST_OTHER_POOLS} were searched.`)];
}

export async function search(read) {
  const query = { q: param("q")?.trim(), limit: 8 };
  if (!query.q) return [heading("Search"), note("Type any part of a request, a guest's name, a node, a tag, a tenant or a label.")];
  const { groups } = await read("search", query);
  return [heading("Search"), groups.length ? groups.map((each) => group(each, query.q)) : await inOtherPools(read, query)];
}
