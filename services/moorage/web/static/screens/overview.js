// The first screen: what needs attention, and then how the pool, or a team's work, stands.

import { param, pool, to } from "../address.js";
import { el } from "../dom.js";
import { age, counted, number, percent } from "../format.js";
import "../heatmap.js";
import { isAgent, seesAll, session } from "../session.js";
import { action, card, chip, gauge, heading, link, note, picker, requestLink, resourceGauges, tenantLink } from "../widgets.js";
import { attentionCard } from "./attention.js";
import { requestTable } from "./requests.js";
import { quotaGauges, shareWords } from "./tenants.js";
import { TREND_SECONDS, resourceChart, waitingChart } from "./trends.js";

const FEW = 6;
const ranked = (sort) => ({ sort, order: "descending", limit: FEW });
const seeAll = (params, { total }) => total > 0 && link(params, `All ${number(total)}`);

function tiles(status) {
  const tile = (name, figure, detail, params, isNotable) =>
    el(`a.card.tile.${isNotable ? "notable" : ""}`, { href: to(params) }, el("span.muted", name), el("strong", figure), el("small", detail));
  const inState = (state) => ({ view: "requests", state });
  return el(
    "div.tiles",
    { id: "status" },
    seesAll() && tile("Nodes", number(status.nodes), `${number(status.open_nodes)} open`, { view: "nodes" }),
    tile("Running", number(status.running), "members", inState("running")),
    tile("Waiting", number(status.waiting), "yet to start", inState("waiting"), status.waiting),
    tile("Stopped", number(status.stopped), "kept, and off", inState("stopped")),
    tile("Moving", number(status.moving), status.settings.paused ? "moves are paused" : "in flight", { view: "moves" }),
    seesAll() && tile("Unevenness", percent(status.unevenness, 1), "of bookings", { view: "nodes" }),
  );
}

function standing({ headroom, connector }) {
  return [
    connector && chip(`${connector.acts ? "mirrors" : "only watches"} ${connector.cluster}`, "calm"),
    headroom?.failures && chip(`keeps headroom for ${counted(headroom.failures, headroom.scope)}`, "calm"),
  ];
}

function firstSteps() {
  const command = { type: "node", id: "n1", capacity: { cpu: 8, memory: "32Gi" } };
  if (pool() !== "default") command.pool = pool();
  const quoted = `'${JSON.stringify(command).replaceAll("'", "'\\''")}'`;
  return el(
    "section.card.empty",
    el("h2", "This pool has no nodes yet"),
    note("Add one from a terminal, and it will appear here."),
    el("pre", `echo ${quoted} \\\n  | moorage apply -`),
    note("Or load an inventory with ", el("code", "moorage apply nodes.csv"), "."),
  );
}

function mapCard(map) {
  if (!map.groups.length) return firstSteps();
  const hasUse = map.groups.some((group) => group.measured);
  const isByUse = hasUse && param("shade") === "used";
  const shades = [["", "Fullest resource"], ...map.resources.map((name) => [`of:${name}`, name]), ...(hasUse ? [["used", "Measured use"]] : [])];
  const labels = [...new Set(["", ...map.labels, map.by ?? ""])];
  const grouping = picker("Group by", "by", labels.map((key) => [key, key || "nothing"]), map.by);
  grouping.lastChild.dataset.empty = ""; // which differs from no choice at all
  const mark = (sign, text) => el("span", el("i.mark", sign), text);
  return card(
    "Nodes",
    [picker("Shade by", "shade", shades, param("shade")), grouping],
    Object.assign(el("node-map"), { map, isByUse }),
    el(
      "div.legend",
      el("span", `${isByUse ? "Used" : "Booked"} 0%`, el("i.ramp"), "100%"),
      el("span", el("i.mark.over"), "over"),
      mark("╱", "cordoned"), mark("○", "draining"), mark("─", "unreachable"), mark("╳", "down"),
      link({ view: "nodes" }, "Fullest first"),
    ),
  );
}

function waitingCard(page) {
  const rows = page.items.map((request) =>
    el(
      "div.row",
      el(
        "div.spread",
        el("span", requestLink(request), el("span.muted", ` ${number(request.waiting)} of ${number(request.count)}, for ${age(request.since)}`)),
        chip(request.reason, "warn"),
      ),
      el("p.muted.brief", request.detail),
    ),
  );
  return card("Next in the queue", seeAll({ view: "requests", state: "waiting" }, page), rows.length ? rows : note("Nothing is waiting."));
}

function tenantsCard(page) {
  const rows = page.items.map((tenant) => el("div.row", gauge(tenantLink(tenant.id), shareWords(tenant), tenant.share, "")));
  return card("Largest tenants", seeAll({ view: "tenants" }, page), rows.length ? rows : note("No tenant has work here."));
}

const trendCard = (trend) => card("The last hour", link({ view: "trends" }, "All trends"), resourceChart(trend), waitingChart(trend));
const columns = (wide, narrow) => el("div.columns", el("div.stack", wide), el("div.stack", narrow));

export async function overview(read) {
  const resource = /^of:(.+)/s.exec(param("shade") ?? "")?.[1];
  const [status, concerns, waiting, tenants, trend, more] = await Promise.all([
    read("status"),
    read("attention", { limit: 2 }),
    read("tables/requests", { ...ranked("urgency"), state: "waiting" }),
    !isAgent() && read("tables/tenants", ranked("share")),
    !isAgent() && read("trends", { span: "hour" }, TREND_SECONDS),
    seesAll() ? read("map", { by: param("by"), resource }) : read("tables/requests", { ...ranked("size"), limit: 10 }),
  ]);
  const first = (title) => [
    heading(title, standing(status.settings), action("Rebalance", "rebalance"), !status.settings.connector && action("Place work", "place", {}, { style: "primary" })),
    attentionCard(concerns),
    tiles(status),
  ];
  if (seesAll()) {
    const gauges = resourceGauges(status).filter(Boolean);
    return [
      first("Overview"),
      columns(
        [mapCard(more), el("div.pair", waitingCard(waiting), tenantsCard(tenants))],
        [card("Capacity", null, gauges.length ? gauges : note("No capacity yet.")), trendCard(trend)],
      ),
    ];
  }
  const tenant = tenants?.items?.[0];
  const work = more.total ? requestTable(more.items, { isBrief: true }) : note("Nothing has been placed yet.");
  return [
    first(`Work of ${session.caller.tenant ?? session.caller.node}`),
    columns(
      [card("Largest requests", seeAll({ view: "requests" }, more), work), waitingCard(waiting)],
      [tenant && card("Your share", el("span.muted", shareWords(tenant)), quotaGauges(tenant)), trend && trendCard(trend)],
    ),
  ];
}
