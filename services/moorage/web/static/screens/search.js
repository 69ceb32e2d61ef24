// What the search has found.

import { param, to } from "../address.js";
import { el } from "../dom.js";
import { counted, number } from "../format.js";
import { card, heading, link, nodeLinks, note, stateChip } from "../widgets.js";

// For each kind: its title, where a hit leads, what is said of it, and the table that has them all.
const KINDS = {
  request: ["Requests", (request) => ({ request }), (hit) => [hit.nodes.length && ["on ", nodeLinks(hit), " · "], hit.tenant, hit.names.length && ` · ${hit.names.join(", ")}`], "requests"],
  node: ["Nodes", (node) => ({ node }), ({ count }) => counted(count, "member"), "nodes"],
  tag: ["Tags", (tag) => ({ view: "requests", tag }), ({ count }) => counted(count, "request"), "requests"],
  tenant: ["Tenants", (tenant) => ({ view: "requests", tenant }), ({ count }) => counted(count, "request"), "tenants"],
  label: ["Labels", (label) => ({ view: "nodes", label }), ({ count }) => counted(count, "node"), "nodes"],
};

function group({ kind, total, items }, q) {
  const [title, target, words, view] = KINDS[kind];
  const row = (hit) => el("div.row.result", el("a.hit", { href: to(target(hit.id)) }, hit.id), hit.state && stateChip(hit.state), el("span.muted", words(hit)));
  return card(title, total > items.length && link({ view, q }, `All ${number(total)}`), items.map(row));
}

export async function search(read) {
  const q = param("q")?.trim();
  if (!q) return [heading("Search"), note("Type any part of a request, a guest's name, a node, a tag, a tenant or a label.")];
  const { groups } = await read("search", { q, limit: 8 });
  return [heading("Search"), groups.length ? groups.map((each) => group(each, q)) : note(`Nothing in this pool matches “${q}”.`)];
}
