// The parts from which screens are made.

import { changed, to } from "./address.js";
import { el } from "./dom.js";
import { amount, inOrder, member, number, own, percent, roughly } from "./format.js";
import { maySend } from "./session.js";

const TONES = new Map(Object.entries({
  open: "good", running: "good", moving: "calm", waiting: "warn", cordoned: "warn", draining: "warn",
  reconciling: "warn", unreachable: "bad", down: "bad", stalled: "bad", hot: "bad",
}));

export const link = (params, ...text) => el("a", { href: to(params) }, text);
export const nodeLink = (id) => link({ node: id }, id);
export const requestLink = (work) => link({ request: work.id }, member(work));
/** What a hypervisor calls the work, where that is not its id. */
export function otherName({ id, names, meta }) {
  const text = names?.join(", ") || meta?.name;
  return typeof text === "string" && !id.includes(text) && el("span.muted", ` ${text}`);
}
export const namedLink = (work) => [requestLink(work), otherName(work)];
export const tenantLink = (tenant) => link({ view: "requests", tenant }, tenant);
export const joined = (parts, separator = ", ") => parts.filter(Boolean).map((each, i) => [i && separator, each]);
export const nodeLinks = ({ nodes, node_count: count }, where) =>
  [joined(nodes.map((node) => link({ ...where, node }, node))), count > nodes.length && el("span.muted", ` and ${number(count - nodes.length)} more`)];

export const note = (...text) => el("p.muted", text);
export const chip = (text, tone = "") => el(`span.chip.${tone}`, text);
export const stateChip = (state, text = state) => chip(text, TONES.get(state));
export const chipLink = (params, text) => el("a.chip", { href: to(params) }, text);
export const facts = (...pairs) => el("dl", pairs.filter((pair) => pair && pair[1]).map(([name, value]) => [el("dt", name), el("dd", value)]));

export const heading = (title, chips, ...buttons) =>
  el("div.page-head", el("div.title", el("h1", { tabindex: -1 }, title), chips), el("div.controls", buttons));

/** `aside` stands opposite the title. */
export const card = (title, aside, ...body) =>
  el("section.card", { "aria-label": title }, el("div.heading", el("h2", title), el("div.controls", aside)), body);

/** Opens the dialog of an action of `actions/catalog.js`, if this token may send its commands. */
export function action(text, name, subject = {}, { sends = [name], style = "" } = {}) {
  if (!sends.every(maySend)) return null;
  return el(`button.${style}`, { "data-action": name, "data-subject": JSON.stringify(subject) }, text);
}

/** Controls that set a parameter of the address. */
export const picker = (label, name, pairs, chosen) =>
  el("label", label, el("select", { "data-param": name }, pairs.map(([value, text]) => el("option", { value, selected: value === (chosen ?? "") }, text))));
export const filterBox = (label, value) =>
  el("input", { type: "search", "data-param": "q", "aria-label": label, placeholder: label, maxlength: 1024, value });
export const filterChip = (name, value) =>
  value !== null && el("a.chip.calm", { href: changed({ [name]: null, offset: null }), "aria-label": `Remove the filter ${name} ${value}` }, `${name}: ${value} ×`);

const toneOf = (share) => (share > 1 ? "over" : share >= 1 ? "full" : share >= 0.9 ? "high" : "");

export const bar = (share, tone = toneOf(share)) =>
  el(`div.bar.${tone}`, el("div", { style: `width: ${Math.min(100, 100 * share || 0).toFixed(1)}%` }));

export const meter = (share) =>
  share === undefined ? el("span.muted", "–") : el(`div.meter.${toneOf(share)}`, el("span", percent(share)), bar(share));

export const gauge = (name, figure, share, tone) =>
  el("div.gauge", el("div.spread", el("span", name), el("span.muted", figure)), bar(share, tone));

/** What is booked of each resource, and beneath it what is measured to be used. */
export function resourceGauges({ capacity, used, measured }) {
  return inOrder([...Object.keys(capacity), ...Object.keys(used)]).map((name) => {
    const [total, booked, use] = [own(capacity, name) ?? 0, own(used, name) ?? 0, own(measured, name)];
    if (!total && !booked) return null;
    const share = total ? ` · ${percent(booked / total)}` : "";
    return el(
      "div.resource",
      gauge(name, `${amount(name, booked)} of ${amount(name, total)} booked${share}`, booked / total),
      use && gauge("", `${roughly(name, use.used)} of ${amount(name, use.physical)} used · ${percent(use.share)}`, use.share, toneOf(use.share) || "used"),
    );
  });
}
