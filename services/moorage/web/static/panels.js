// What each panel shows, from the server's answers.

import { el, gauge, link, note, table } from "./dom.js";
import { amount, amounts, counted, member, number, percent } from "./format.js";

export const ROWS = 100;

const chip = (text, warn) => el(warn ? "span.chip.warn" : "span.chip", text);
const part = (title, rows) => rows.length > 0 && [el("h3", title), el("div", rows)];
const cutShort = (more) => more && note(`Only the first ${ROWS} are shown.`);
const route = (move) => [link("request", move.id, member(move)), link("node", move.from), link("node", move.to)];

function usage({ capacity, used }) {
  const taken = new Map(Object.entries(used));
  return Object.entries(capacity).map(([name, total]) => {
    const value = taken.get(name) ?? 0;
    return gauge(name, `${amount(name, value)} of ${amount(name, total)}`, value / total);
  });
}

export function status(pool) {
  const tile = (name, figure, detail, attention) =>
    el(attention ? "div.card.attention" : "div.card", el("span.muted", name), el("strong", figure), el("small", detail));
  const gauges = usage(pool);
  return [
    tile("Nodes", number(pool.nodes), `${number(pool.open_nodes)} open`),
    tile("Running", number(pool.running), `${pool.settings.policy} policy`),
    tile("Waiting", number(pool.waiting), "yet to start", pool.waiting),
    pool.stopped && tile("Stopped", number(pool.stopped), "kept, and off"),
    pool.drift && tile("Drift", number(pool.drift), "differ from the records", true),
    tile("Moving", number(pool.moving), pool.settings.paused ? "moves are paused" : "in flight", pool.settings.paused),
    tile("Unevenness", percent(pool.unevenness, 1), "deviation of load"),
    el("div.card.usage", gauges.length ? gauges : note("No capacity yet.")),
  ];
}

export function firstSteps(pool) {
  const command = { type: "node", id: "n1", capacity: { cpu: 8, memory: "32Gi" } };
  if (pool !== "default") command.pool = pool;
  const quoted = `'${JSON.stringify(command).replaceAll("'", "'\\''")}'`;
  return [
    el("h2", "This pool has no nodes yet"),
    note("Add one from a terminal, and it will appear here."),
    el("pre", `echo ${quoted} \\\n  | moorage apply -`),
    el("p.muted", "Or load an inventory with ", el("code", "moorage apply nodes.csv"), "."),
  ];
}

export function waiting({ items, next }) {
  if (!items.length) return note("Nothing is waiting.");
  const rows = items.map((request) =>
    el(
      "div.row",
      el(
        "div.spread",
        el("span", link("request", request.id), el("span.muted", ` ${number(request.waiting)} of ${number(request.count)}`)),
        request.reason && chip(request.reason, true),
      ),
      note(request.detail),
    ),
  );
  return [rows, cutShort(next)];
}

export function stopped({ items, next }) {
  if (!items.length) return note("Nothing is stopped.");
  const rows = items.map((request) =>
    el(
      "div.row.spread",
      el("span", link("request", request.id), el("span.muted", ` ${number(request.stopped)} of ${number(request.count)}`)),
      el("span.muted", request.tenant),
    ),
  );
  return [rows, cutShort(next)];
}

export function drift({ items, next }, awaited) {
  const rows = items.flatMap((each) => each.drift.map((work) => [link("node", each.id), member(work), chip(work.kind, true)]));
  const names = awaited.slice(0, ROWS).map((id) => [" ", link("node", id)]);
  return [
    names.length && el("p.bad", "No node takes work until these have reported:", names),
    rows.length ? table(["Node", "Work", "Difference"], rows.slice(0, ROWS)) : note("No agent reports a difference."),
    cutShort(next || rows.length > ROWS),
  ];
}

export function tenants({ items, next }) {
  if (!items.length) return note("No tenant has work here.");
  const rows = items.toSorted((a, b) => b.share - a.share).map((tenant) => {
    const quota = amounts(tenant.quota);
    const terms = [
      tenant.weight !== 1 && `weight ${number(tenant.weight)}`,
      quota && `quota ${quota}`,
      tenant.waiting && `${number(tenant.waiting)} waiting`,
    ].filter(Boolean).join(" · ");
    const share = percent(tenant.share, 1) + (tenant.dominant ? ` of ${tenant.dominant}` : "");
    return el("div.row", gauge(tenant.id, share, tenant.share), terms && note(terms));
  });
  return [rows, cutShort(next)];
}

export function moves({ items, next }) {
  if (!items.length) return note("Nothing is moving.");
  const rows = items.map((move) => [...route(move), move.cause, chip(move.state, move.state === "stalled")]);
  return [table(["Work", "From", "To", "Cause", "State"], rows), cutShort(next)];
}

export const nothingSelected = () => [
  el("h2", "Details"),
  note("Select a node to see its work and devices, or a waiting request to see why it waits."),
];

function allocation(work) {
  const holds = [
    amounts(work.resources),
    work.cores?.length && `cores ${work.cores.join(", ")}`,
    work.devices?.length && `on ${work.devices.map(({ id }) => id).join(", ")}`,
    work.incoming ? "moving in" : work.moving_to && `moving to ${work.moving_to}`,
  ];
  return el(
    "div.row",
    el("div.spread", link("request", work.id, member(work)), el("span.muted", work.tenant)),
    note(holds.filter(Boolean).join(" · ")),
  );
}

export function node(shown) {
  const device = (each) => el("div.row", el("div.spread", el("b", each.id), chip(each.kind)), usage(each));
  return [
    el("div.spread", el("h2", shown.id), chip(shown.state, shown.state !== "open")),
    el(
      "div.chips",
      Object.entries(shown.labels).map(([key, value]) => chip(`${key}=${value}`)),
      shown.taints.map((taint) => chip(`taint ${taint}`, true)),
    ),
    usage(shown),
    part("Devices", shown.devices.map(device)),
    part(`Work (${number(shown.work.length)})`, shown.work.slice(0, ROWS).map(allocation)) || note("No work runs here."),
    cutShort(shown.work.length > ROWS),
    part("Stopped", shown.stopped.slice(0, ROWS).map((work) => el("div.row", link("request", work.id, member(work))))),
    part("Drift", shown.drift.slice(0, ROWS).map((work) => el("div.row.spread", el("span", member(work)), chip(work.kind, true)))),
    part("Keeps it from draining", (shown.drain?.stuck ?? []).map((cause) => el("p", cause))),
  ];
}

export function why(answer) {
  const stoppedToo = answer.stopped ? `, ${number(answer.stopped)} stopped` : "";
  const ruledOut = ({ cause, nodes }) => gauge(cause, `${number(nodes)} of ${counted(answer.nodes, "node")}`, nodes / answer.nodes);
  return [
    el("div.spread", el("h2", answer.id), chip(answer.reason ?? (answer.running ? "running" : "stopped"), answer.reason)),
    note(`${number(answer.running)} running, ${number(answer.waiting)} waiting${stoppedToo}`),
    el("p", answer.detail),
    part("Its last failure", answer.failure ? [el("p", answer.failure.detail)] : []),
    part("Expected start", answer.expected_start ? [el("p", new Date(1000 * answer.expected_start).toLocaleString())] : []),
    part("Ruled out by", answer.ruled_out.map(ruledOut)),
    part("Nearest misses", answer.nearest.map((miss) => el("div.row", link("node", miss.node), note(miss.detail)))),
    part("What would let it start", answer.remedies.map((remedy) => el("p", remedy))),
    part("What would help", answer.hints.map((hint) => el("p", hint.detail))),
  ];
}

export function plan({ count, cost, before, after, moves: steps }) {
  if (!count) return el("p", "No move would help.");
  const moved = amounts(Object.fromEntries(Object.entries(cost).filter(([name]) => name !== "moves")));
  const change = (name, show) => [name, show(before), show(after)];
  return [
    el("p", el("b", counted(count, "move")), moved && ` of ${moved}`, ". Nothing has moved."),
    table(["Figure", "Before", "After"], [
      change("Unevenness", (pool) => percent(pool.unevenness, 1)),
      change("Nodes in use", (pool) => number(pool.nodes_in_use)),
      change("Violations", (pool) => number(pool.violations)),
    ]),
    table(["Work", "From", "To"], steps.slice(0, ROWS).map(route)),
    cutShort(count > Math.min(ROWS, steps.length)),
  ];
}
