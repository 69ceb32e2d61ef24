// An event in words, for history and for the answer to an action.

import { amounts, number } from "./format.js";
import { chip, joined, nodeLink, requestLink } from "./widgets.js";

const TONES = {
  good: ["placed", "moved", "drained", "reachable", "reconciled"],
  warn: ["pending", "drift", "drain_blocked", "evicted", "exited"],
  bad: ["rejected", "violation", "lost", "unreachable", "fence_requested", "fence_failed", "start_failed", "action_failed", "move_aborted", "move_stalled"],
};
const NOT_OF_A_REQUEST = ["node", "tenant", "schedule"];

/** In the words of the commands that a person gave. Events' own are an executor's orders. */
function kindOf(event) {
  if (event.type === "released" && event.kept) return "stopped";
  if (event.adopted) return "adopted";
  const other = { removed: "released", pending: "waiting", accepted: event.command }[event.type];
  return (other ?? event.type).replaceAll("_", " ");
}

export const eventChip = (event) => chip(kindOf(event), Object.keys(TONES).find((tone) => TONES[tone].includes(event.type)));

export function eventWords(event) {
  const isOfRequest = event.id !== undefined && !NOT_OF_A_REQUEST.includes(event.command);
  const nodes = event.command === "node" ? [event.id] : (event.nodes ?? (event.node === undefined ? [] : [event.node]));
  const isResize = event.resources && (event.type === "resized" || event.command === "resize");
  const why = event.why ?? event.detail;
  return [
    joined([
      isOfRequest ? requestLink(event) : event.command !== "node" && event.id,
      nodes.length && [isOfRequest && "on ", joined(nodes.slice(0, 10).map(nodeLink))],
      event.move && ["from ", nodeLink(event.from), " to ", nodeLink(event.to), event.cause && event.cause !== "move" && ` (${event.cause.replace("_", " ")})`],
      isResize && `to ${amounts(event.resources)}`,
      event.command === "scale" && event.count && `to ${number(event.count)}`,
      event.status != null && `with status ${event.status}`,
      event.changed && `changed ${Object.keys(event.changed).join(", ")}`,
    ], " "),
    why && `${event.id ?? event.node ? ": " : ""}${why}`,
  ];
}
