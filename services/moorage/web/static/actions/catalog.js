// Each action: its title, its form, and the commands that the form stands for.
// It says nothing of what they would do. That comes from the server's rehearsal.

import { pool } from "../address.js";
import { get } from "../api.js";
import { inOrder, member, own, percent, quantity } from "../format.js";
import { seesAll } from "../session.js";

const words = (text) => text.split(/[\s,]+/).filter(Boolean);
const whole = (name, label, value, min) => ({ name, label, value, type: "number", min, required: value !== undefined });
const MORE_RESOURCES = { name: "more", label: "Other resources", placeholder: "disk=20Gi gpu=1" };

function pair(text, what) {
  const at = text.indexOf("=");
  if (at < 1) throw new Error(`Write ${what} as NAME=VALUE, not as “${text}”.`);
  return [text.slice(0, at), text.slice(at + 1)];
}

const moreResources = (text) => words(text).map((each) => pair(each, "a resource"));

function moreFields(text) {
  try {
    const fields = JSON.parse(text || "{}");
    if (fields?.constructor === Object) return fields;
  } catch {
    // The same words serve.
  }
  throw new Error("More fields must be a JSON object, such as {\"evictable\": true}.");
}

function placeCommand({ id, count, cpu, memory, more, tenant, priority, tags, label, apart, json }) {
  const [key, value] = label ? pair(label, "the label") : [];
  const rules = [label && { kind: "label", key, in: [value] }, apart && { kind: "anti_affinity", tag: id }];
  const resources = [["cpu", cpu], ["memory", memory], ...moreResources(more)].filter(([, given]) => given);
  return {
    count: Number(count),
    resources: Object.fromEntries(resources),
    tags: [...words(tags), ...(apart ? [id] : [])],
    rules: rules.filter(Boolean),
    ...(tenant && { tenant }),
    ...(priority && { priority: Number(priority) }),
    ...moreFields(json),
    type: "place",
    id,
  };
}

const STATES_A_FACT = ["heartbeat", "move_done", "node", "node_down", "stopped"];

function fix({ id, detail, commands }) {
  const ofFacts = commands.some(({ type }) => STATES_A_FACT.includes(type)) && {
    warning: "Moorage takes your word for what this says of machines and their work. If it is not so, work goes where it cannot run, or runs twice.",
    fields: [{ name: "isTrue", label: "I have seen that this is already so", type: "checkbox", required: true }],
  };
  return { title: `Let ${id} start`, verb: "Apply", intro: detail, about: id, commands: () => commands, ...ofFacts };
}

const named = ({ id, index }) => (index === undefined ? id : `${id}[${index}]`);
const onMembers = (type, verb, more) => (subject) => ({
  title: `${verb} ${named(subject)}`, verb, commands: () => [{ type, id: subject.id, index: subject.index }], ...more,
});
const onNode = (type, verb, more) => ({ node }) => ({ title: `${verb} ${node}`, verb, commands: () => [{ type, node }], ...more });
const settle = (type, place) => (move) => ({
  title: `Settle the move of ${member(move)}`,
  verb: "Settle",
  warning: `Say this only if you have seen that it runs on ${move[place]}, and not on ${move[place === "to" ? "from" : "to"]}.`,
  commands: () => [{ type, move: move.move }],
});

/** Each gives `{ title, verb, commands(values), fields, warning, about, leadsTo(values) }`. */
export const ACTIONS = {
  place: ({ tenant }) => ({
    title: "Place work",
    verb: "Place",
    fields: [
      { name: "id", label: "Name", required: true },
      whole("count", "Members", 1, 1),
      { name: "cpu", label: "CPU of each", value: "1" },
      { name: "memory", label: "Memory of each", placeholder: "4Gi" },
      MORE_RESOURCES,
      seesAll() && { name: "tenant", label: "Tenant", value: tenant, placeholder: "default" },
      { name: "priority", label: "Priority", type: "number", placeholder: "0" },
      { name: "tags", label: "Tags", placeholder: "web, prod" },
      { name: "label", label: "Only on nodes with", placeholder: "zone=west" },
      { name: "json", label: "More fields, as JSON", placeholder: '{"evictable": true}' },
      { name: "apart", label: "Keep its members on different nodes", type: "checkbox" },
    ],
    commands: (values) => [placeCommand(values)],
    leadsTo: ({ id }) => ({ request: id }),
  }),
  stop: onMembers("stop", "Stop"),
  start: onMembers("start", "Start"),
  release: onMembers("release", "Release", { isGrave: true, warning: "This ends it for good, and frees its name and its local storage. To keep those, stop it instead." }),
  scale: ({ id, count }) => ({
    title: `Scale ${id}`,
    verb: "Scale",
    fields: [whole("count", "Members", count, 1)],
    commands: (values) => [{ type: "scale", id, count: Number(values.count) }],
  }),
  resize({ id, resources, wanted }) {
    const names = inOrder(Object.keys(resources));
    const given = (values) => names.map((name, i) => [name, values[`resource${i}`]]);
    return {
      title: `Resize ${id}`,
      verb: "Resize",
      isReady: Boolean(wanted),
      fields: [...names.map((name, i) => ({ name: `resource${i}`, label: name, required: true, value: quantity(name, own(wanted, name) ?? resources[name]) })), MORE_RESOURCES],
      commands: (values) => [{ type: "resize", id, resources: Object.fromEntries([...given(values), ...moreResources(values.more)]) }],
    };
  },
  move: ({ id, index }) => ({
    title: `Move ${named({ id, index })}`,
    verb: "Move",
    fields: [{
      name: "to",
      label: "To the node",
      required: true,
      async suggest() {
        const { items } = (await get("destinations", { pool: pool(), id, index, limit: 20 })).body;
        return items.map((node) => [node.id, `${percent(node.fullness)} full`]);
      },
      whenNone: "No node has room for it that its rules allow.",
    }],
    commands: ({ to }) => [{ type: "move", id, index, to }],
  }),
  cordon: onNode("cordon", "Cordon"),
  uncordon: onNode("uncordon", "Uncordon"),
  bring_back: ({ node }) => ({ title: `Bring ${node} back`, verb: "Bring back", commands: () => [{ type: "node", id: node }] }),
  node_down: ({ node }) => ({
    title: `Mark ${node} as down`,
    verb: "Mark as down",
    isGrave: true,
    warning: "Do this only once the machine is powered off or fenced. If it still runs, its work will run twice.",
    commands: () => [{ type: "node_down", node }],
  }),
  drain: ({ node }) => ({
    title: `Drain ${node}`,
    verb: "Drain",
    isReady: true,
    fields: [{ name: "evict", label: "Let work with nowhere to go evict other work", type: "checkbox" }],
    commands: ({ evict }) => [{ type: "drain", node, evict }],
  }),
  move_done: settle("move_done", "to"),
  move_failed: settle("move_failed", "from"),
  rebalance: ({ goal }) => ({
    title: "Rebalance",
    verb: "Apply",
    isReady: Boolean(goal),
    fields: [
      { name: "goal", label: "Goal", value: goal, choices: [["balance", "Even out load"], ["consolidate", "Empty nodes"], ["repair", "Mend rules"]] },
      { ...whole("most", "Most moves", undefined, 1), placeholder: "any" },
    ],
    commands: (values) => [{ type: "rebalance", goal: values.goal, ...(values.most && { max_moves: Number(values.most) }) }],
  }),
  resume: () => ({ title: "Resume moves", verb: "Resume", commands: () => [{ type: "configure", paused: false }] }),
  fix,
};
