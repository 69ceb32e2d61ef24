// Which screen an address stands for. A screen is `async (read) => content`, with one h1.
// `read(path, query, keepSeconds)` asks the server about the pool.

import { param, pool, to } from "../address.js";
import { el } from "../dom.js";
import { isAgent, seesAll } from "../session.js";
import { attention } from "./attention.js";
import { history } from "./history.js";
import { moves } from "./moves.js";
import { node } from "./node.js";
import { nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { request } from "./request.js";
import { requests } from "./requests.js";
import { search } from "./search.js";
import { tenants } from "./tenants.js";
import { trends } from "./trends.js";
import { usage } from "./usage.js";

const VIEWS = new Map(Object.entries({ attention, history, moves, nodes, requests, search, tenants, trends, usage }));

/** Its `key` changes with the screen, but not with a sort or a filter. */
export function currentScreen() {
  const [nodeId, requestId, view] = ["node", "request", "view"].map(param);
  const screen = nodeId ? node : requestId ? request : (VIEWS.get(view) ?? overview);
  return { screen, key: JSON.stringify([pool(), nodeId, requestId, view]) };
}

export function tabs() {
  const current = param("node") ? "nodes" : param("request") ? "requests" : param("view");
  const tab = (view, text) => el("a", { href: to({ view }), "aria-current": view === current && "page" }, text);
  return [
    tab(null, "Overview"),
    tab("requests", "Requests"),
    tab("nodes", "Nodes"),
    seesAll() && tab("tenants", "Tenants"),
    tab("moves", "Moves"),
    !isAgent() && [tab("usage", "Use"), tab("trends", "Trends")],
    tab("history", "History"),
  ];
}
