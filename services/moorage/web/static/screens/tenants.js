// The table of tenants, the largest first.

import { el } from "../dom.js";
import { amount, amounts, counted, inOrder, number, own, percent } from "../format.js";
import { asked, pager, table } from "../table.js";
import { bar, facts, filterBox, gauge, heading, link, note, tenantLink } from "../widgets.js";

export const shareWords = ({ share, dominant }) => percent(share, 1) + (dominant ? ` of ${dominant}` : "");

export function quotaGauges({ quota, used }) {
  const booked = (name) => own(used, name) ?? 0;
  const free = inOrder(Object.keys(used)).filter((name) => name !== "ecu" && own(quota, name) === undefined);
  return [
    inOrder(Object.keys(quota)).map((name) =>
      gauge(name, `${amount(name, booked(name))} of a quota of ${amount(name, quota[name])}`, booked(name) / quota[name]),
    ),
    free.length && facts(...free.map((name) => [name, `${amount(name, booked(name))} booked, no quota`])),
  ];
}

export async function tenants(read) {
  const query = asked(["share", "id", "waiting", "weight"]);
  const page = await read("tables/tenants", query);
  const withoutEcu = ({ ecu, ...others }) => amounts(others);
  const columns = [
    { title: "Tenant", sort: "id", style: "name", cell: ({ id, parent }) => [tenantLink(id), parent && el("span.muted", ` in ${parent}`)] },
    { title: "Share", sort: "share", cell: (tenant) => el("div.share", shareWords(tenant), bar(tenant.share, "")) },
    { title: "Booked", style: "wide", cell: ({ used }) => withoutEcu(used) },
    { title: "Quota", style: "wide", cell: ({ quota }) => amounts(quota) },
    page.items.some(({ guarantee }) => guarantee) && { title: "Guarantee", style: "wide", cell: ({ guarantee }) => amounts(guarantee ?? {}) },
    { title: "Weight", sort: "weight", style: "figure.wide", cell: ({ weight }) => number(weight) },
    { title: "Waiting", sort: "waiting", style: "figure", cell: ({ id, waiting }) => (waiting ? link({ view: "requests", tenant: id, state: "waiting" }, number(waiting)) : "0") },
    { title: "", style: "wide", cell: ({ id }) => link({ view: "trends", tenant: id }, "Trends") },
  ];
  return [
    heading("Tenants", el("span.muted", counted(page.total, "tenant"))),
    el("section.card", el("div.filters", filterBox("Filter by name", query.q)), page.total ? table(columns, page.items, query) : note("No tenant matches."), pager(page.total)),
  ];
}
