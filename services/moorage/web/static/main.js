// Joins the controls, the server and the panels.

import { Refusal, get, hasToken, keepToken, signIn } from "./api.js";
import { byId, el, fill, note, offer } from "./dom.js";
import { HeatMap } from "./heatmap.js";
import { follow } from "./live.js";
import * as panels from "./panels.js";
import { Preview } from "./preview.js";

const CONNECTION = { connecting: "Connecting", live: "Live", lost: "Disconnected", locked: "Token needed" };
// A held arrow key asks only about the node that it stops on.
const SETTLE_MS = 80;

const main = document.querySelector("main");
const address = new URL(location);
address.hash = "";
const heatMap = new HeatMap(byId("map"), byId("readout"), (id) => select({ kind: "node", id }));
const preview = new Preview(byId("plan"));
let pool = address.searchParams.get("pool") || "default";
let selection = null;
let following, settling, shownAt, badLink, caller;

function remember(name, value) {
  if (value === null) address.searchParams.delete(name);
  else address.searchParams.set(name, value);
  history.replaceState(null, "", address);
}

async function refresh(signal) {
  caller ??= await get("whoami");
  // A token for one pool would be refused any other.
  if (caller.pool && caller.pool !== pool) choosePool(caller.pool);
  signal.throwIfAborted();
  // Status goes first: following on from its seq then misses nothing in the other panels.
  const status = await get("status", { pool });
  const page = { pool, limit: panels.ROWS };
  const [{ pools }, waiting, tenants, moves, stopped, drift] = await Promise.all([
    get("pools"),
    get("requests", { ...page, state: "waiting" }),
    caller.role === "agent" ? { items: [] } : get("tenants", page),
    get("moves", page),
    status.stopped ? get("requests", { ...page, state: "stopped" }) : { items: [] },
    status.drift ? get("nodes", { ...page, drift: true }) : { items: [] },
    showMap(),
    showSelection(),
  ]);
  signal.throwIfAborted();
  offer(byId("pool"), [...new Set([...pools, pool])].sort().map((name) => [name, name]), pool);
  fill(byId("status"), panels.status(status));
  fill(byId("waiting"), panels.waiting(waiting));
  fill(byId("tenants"), panels.tenants(tenants));
  fill(byId("moves"), panels.moves(moves));
  fill(byId("stopped"), panels.stopped(stopped));
  fill(byId("drift"), panels.drift(drift, status.reconciling));
  byId("caller").textContent = `${caller.id}, ${caller.tenant ?? caller.role}`;
  byId("preview").hidden = !["admin", "operator"].includes(caller.role);
  main.hidden = false;
  shownAt = new Date();
  return status.seq;
}

async function showMap() {
  const asked = address.search;
  const map = await get("map", { pool, by: address.searchParams.get("by") });
  if (asked !== address.search) return;
  const empty = !map.groups.length;
  byId("empty").hidden = !empty;
  byId("map-area").hidden = byId("map-controls").hidden = empty;
  fill(byId("empty"), empty && panels.firstSteps(pool));
  const labels = [...new Set(["", ...map.labels, map.by ?? ""])];
  offer(byId("by"), labels.map((key) => [key, key || "nothing"]), map.by ?? "");
  heatMap.show(map);
}

async function showSelection() {
  const asked = selection;
  let content = panels.nothingSelected();
  if (asked) {
    const view = asked.kind === "node" ? "node" : "why";
    content = await get(view, { pool, id: asked.id }).then(panels[view], (error) => [
      el("h2", asked.id),
      note(error.status === 404 ? `This ${asked.kind} is no longer in the pool.` : `Not available: ${error.message}`),
    ]);
  }
  if (asked === selection) fill(byId("detail"), content);
}

function select(chosen) {
  selection = chosen;
  heatMap.select(chosen?.kind === "node" ? chosen.id : null);
  clearTimeout(settling);
  settling = setTimeout(showSelection, SETTLE_MS);
}

function showConnection(state, error) {
  document.body.dataset.connection = state;
  byId("connection").textContent = CONNECTION[state];
  byId("lost").hidden = state !== "lost";
  byId("sign-in").hidden = state !== "locked";
  if (state === "live") badLink = undefined;
  if (state === "lost") {
    const cause = error instanceof Refusal ? error.message : "The connection to Moorage is lost.";
    const age = shownAt ? ` This is the pool as it was at ${shownAt.toLocaleTimeString()}.` : "";
    fill(byId("lost"), el("span", `${cause}${age} Trying again…`));
    preview.fail("the connection was lost.");
  } else if (state === "locked") {
    main.hidden = true;
    byId("caller").textContent = "";
    byId("refused").hidden = !(badLink || hasToken());
    byId("refused").textContent = badLink ?? "The server refused that token.";
    badLink = undefined;
    byId("token").focus();
  }
}

function connect() {
  caller = null;
  following?.abort();
  following = new AbortController();
  document.title = `${pool} · Moorage`;
  preview.reset();
  showConnection("connecting");
  follow(pool, following.signal, { refresh, onEvents: (texts) => preview.hear(texts), onState: showConnection });
}

function onSubmit(id, handle) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle(event.target);
  });
}

function choosePool(name) {
  pool = name;
  remember("pool", pool);
  remember("by", null);
  select(null);
  // The last pool's figures must not stand under this one's name.
  main.hidden = true;
  shownAt = null;
  connect();
}

byId("pool").addEventListener("change", ({ target }) => choosePool(target.value));
byId("by").addEventListener("change", ({ target }) => {
  remember("by", target.value);
  showMap().catch(connect);
});
main.addEventListener("click", ({ target }) => {
  if (!target.matches(".link")) return;
  select({ ...target.dataset });
  byId("detail").focus();
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && select(null));
byId("find").addEventListener("input", ({ target }) => target.setCustomValidity(""));
onSubmit("find", ({ elements: { node } }) => {
  const id = heatMap.find(node.value);
  if (id) return select({ kind: "node", id });
  node.setCustomValidity("No node's id contains that.");
  node.reportValidity();
});
onSubmit("rebalance", () => preview.ask(pool, byId("goal").value));
onSubmit("sign-in", (form) => {
  keepToken(byId("token").value.trim());
  form.reset();
  connect();
});

async function begin() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code !== null) {
    history.replaceState(null, "", address);
    badLink = await signIn(code);
  }
  connect();
}

// A link that is pasted into an open tab changes only the part after #.
addEventListener("hashchange", begin);
begin();
