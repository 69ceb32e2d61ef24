// The table of requests.

import { choice, param } from "../address.js";
import { el } from "../dom.js";
import { age, amount, amounts, counted, number, roughly } from "../format.js";
import { seesAll } from "../session.js";
import { asked, pager, table } from "../table.js";
import { action, chipLink, filterBox, filterChip, heading, namedLink, nodeLinks, note, picker, stateChip, tenantLink } from "../widgets.js";

const STATES = ["running", "waiting", "stopped"];

export const phaseChips = (request) =>
  STATES.map((state) => request[state] && stateChip(state, request.count === 1 ? state : `${number(request[state])} ${state}`));
export const tagChips = ({ tags }, most) => tags.slice(0, most).map((tag) => chipLink({ view: "requests", tag }, tag));

function whereOrWhy(request) {
  return [nodeLinks(request), request.detail && el("div.muted.brief", `For ${age(request.since)}: ${request.detail}`)];
}

export function requestTable(requests, { query, isBrief = false }) {
  const total = (name) => ({
    title: name, sort: "size", resource: name, style: "figure.wide",
    cell: ({ resources, count }) => (resources[name] ? amount(name, resources[name] * count) : el("span.muted", "–")),
  });
  const used = (name) =>
    requests.some(({ measured }) => measured?.[name]) && {
      title: `${name} used`, sort: "used", resource: name, style: "figure.wide",
      cell: ({ measured }) => (measured?.[name] ? roughly(name, measured[name].used * measured[name].reporting) : el("span.muted", "–")),
    };
  const sorted = (sort) => !isBrief && sort;
  const columns = [
    { title: "Request", sort: sorted("id"), style: "name", cell: namedLink },
    { title: "State", sort: sorted("urgency"), cell: (request) => el("div.chips", phaseChips(request)) },
    { title: "Where", style: "prose", cell: whereOrWhy },
    ...(isBrief
      ? [{ title: "Each member", style: "figure.wide", cell: ({ resources }) => amounts(resources) }]
      : [
        seesAll() && { title: "Tenant", sort: "tenant", style: "name.wide", cell: ({ tenant }) => tenantLink(tenant) },
        { title: "Members", sort: "members", style: "figure.wide", cell: ({ count }) => number(count) },
        total("cpu"), used("cpu"), total("memory"), used("memory"),
        { title: "Priority", sort: "priority", style: "figure.wide", cell: ({ priority }) => number(priority) },
        { title: "Tags", style: "wide", cell: (request) => el("div.chips", tagChips(request, 3)) },
      ]),
  ];
  return table(columns, requests, query);
}

export async function requests(read) {
  const state = choice("state", [null, ...STATES]);
  const sorts = [state === "waiting" ? "urgency" : "id", "id", "tenant", "members", "priority", "size", "used", "urgency"];
  const query = { ...asked(sorts), state, tag: param("tag"), tenant: param("tenant") };
  const page = await read("tables/requests", query);
  return [
    heading("Requests", el("span.muted", counted(page.total, "request")), action("Place work", "place", { tenant: query.tenant }, { style: "primary" })),
    el(
      "section.card",
      el(
        "div.filters",
        filterBox("Filter by name, tag or tenant", query.q),
        picker("State", "state", [["", "any"], ...STATES.map((each) => [each, each])], state),
        filterChip("tenant", query.tenant),
        filterChip("tag", query.tag),
      ),
      page.total ? requestTable(page.items, { query }) : note("No request matches."),
      pager(page.total),
    ),
  ];
}
