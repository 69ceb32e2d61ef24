// A preview from the server, in words and tables.

import { el } from "../dom.js";
import { amounts, counted, number, numbered, percent, roughly, sentence } from "../format.js";
import { concernWords } from "../screens/attention.js";
import { ROUTE } from "../screens/moves.js";
import { table } from "../table.js";
import { chip, nodeLink, note, requestLink } from "../widgets.js";

const FIGURES = [
  ["Demand expected to go unserved", "unserved", (value) => amounts(value, roughly)],
  ["Unevenness", "unevenness", (value) => percent(value, 1)],
  ["Nodes in use", "nodes_in_use", number],
  ["Violations", "violations", number],
  ["Soft violations", "soft_violations", number],
  ["Headroom", "keeps_headroom", (value) => (value ? "kept" : "short")],
];
const work = { title: "Work", style: "name", cell: requestLink };
const onNode = (title) => ({ title, style: "name", cell: ({ node }) => nodeLink(node) });

const isRebalance = ({ commands }) => commands.some(({ type }) => type === "rebalance");
const isRepair = ({ commands }) => commands.some(({ goal }) => goal === "repair");
export const canApply = (plan) => !plan.rejected && !(isRebalance(plan) && !plan.counts.moves);

function headline(plan) {
  const { starts, stops, moves } = plan.counts;
  const effects = [[moves, "move"], [stops, "stop"], [starts, "start"]].filter(([count]) => count);
  if (effects.length) return `This would ${effects.map(([count, verb]) => `${verb} ${counted(count, "member")}`).join(", and ")}.`;
  return isRebalance(plan) ? "No move would help." : "No member would start, stop or move now.";
}

function result(each) {
  const phases = ["running", "waiting", "stopped"].filter((name) => each[name]).map((name) => `${number(each[name])} ${name}`);
  const words = phases.length ? ` would have ${phases.join(", ")}, each of ${amounts(each.resources)}.` : " would be gone.";
  return el("p", el("b", each.id), words, each.detail && el("span.warn", ` ${sentence(each.detail)}`));
}

function figures({ before, after }) {
  const rows = FIGURES.filter(([, name]) => JSON.stringify(before[name]) !== JSON.stringify(after[name]));
  const side = (title, pool) => ({ title, style: "figure", cell: ([, name, show]) => show(pool[name]) });
  return rows.length && table([{ title: "The pool", cell: ([title]) => title }, side("Before", before), side("After", after)], rows);
}

export function planView(plan) {
  if (plan.rejected) return el("p.refusal", el("b", "This would be refused. "), sentence(plan.rejected.detail));
  const part = (name, title, show) =>
    plan.counts[name] && [
      title && el("h3", title),
      show(numbered(plan[name])),
      plan.counts[name] > plan[name].length && note(`And ${number(plan.counts[name] - plan[name].length)} more.`),
    ];
  const concerns = (cases) => cases.map((each) => el("div.row", concernWords(each)));
  const how = { title: "How", cell: (each) => chip(each.how, each.how === "stopped" ? "warn" : "bad") };
  const why = plan.moves.some((move) => move.why) && { title: "Why", style: "prose", cell: (move) => move.why };
  return [
    el("p.headline", headline(plan)),
    !plan.counts.moves && plan.before?.unserved && note("This pool balances by measured use, and no move would serve enough more of it to pay."),
    part("results", null, (results) => results.map(result)),
    plan.paused && plan.counts.moves && el("p.warn", "Moves are paused. These begin once the pool is resumed."),
    !plan.exact && el("p.warn", "The search was cut short, so more may follow."),
    part("blocked", "Work that could not leave", concerns),
    plan.after && figures(plan),
    (isRepair(plan) || plan.after?.violations > plan.before?.violations) && part("violations", "Violations that would remain", concerns),
    part("stops", "Stops", (stops) => table([work, onNode("On"), how], stops)),
    part("moves", "Moves", (moves) => table([...ROUTE, why], moves)),
    part("starts", "Starts", (starts) => table([work, onNode("Best node now")], starts)),
  ];
}
