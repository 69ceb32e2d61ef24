// Joins the address, the server and the screens.

import { ActionDialog } from "./actions/dialog.js";
import { USUAL_POOL, changed, param, pool, to } from "./address.js";
import { dropToken, get, hasToken, keepToken, signIn } from "./api.js";
import { byId, el, fill } from "./dom.js";
import { Live } from "./live.js";
import { currentScreen, tabs } from "./screens/index.js";
import { session } from "./session.js";
import { heading, note } from "./widgets.js";

const CONNECTION = { connecting: "Connecting", live: "Live", lost: "Disconnected", locked: "Token needed" };
const TYPING_MS = 120;

const main = document.querySelector("main");
const search = byId("search");
const live = new Live({ pulse, draw, onState: showConnection });
const dialog = new ActionDialog((address) => (address ? go(address) : arrive()));
// Answers that are costly or slow to change, until the next click or action.
const kept = new Map();
let shown, shownAt, badLink, typing;

async function pulse() {
  session.caller ??= (await get("whoami")).body;
  // A token for one pool would be refused any other.
  const only = session.caller.pool;
  if (only && only !== pool()) history.replaceState(null, "", changed({ pool: only }));
  const { seq, now } = (await get("pulse", { pool: pool() })).body;
  session.clockAhead = now - Date.now() / 1000;
  dialog.hear(seq);
  return seq;
}

async function draw(isCurrent) {
  let cost = 0;
  const read = async (path, query, keepSeconds = 0) => {
    const [asked, at] = [JSON.stringify([path, query]), performance.now()];
    if (kept.get(asked)?.until > at) return kept.get(asked).body;
    const { body, cost: own } = await get(path, { pool: pool(), ...query });
    if (keepSeconds && isCurrent()) kept.set(asked, { body, until: at + 1000 * keepSeconds });
    cost += own;
    return body;
  };
  const { key, screen } = currentScreen();
  const [content, { pools }] = await Promise.all([screen(read).catch(explain), read("pools")]);
  if (!isCurrent()) return cost;
  // An import names its pools after its clusters, and then the usual one is empty.
  if (!param("pool") && pools.length && !pools.includes(USUAL_POOL)) {
    dialog.close();
    kept.clear();
    history.replaceState(null, "", changed({ pool: pools[0] }));
    return draw(isCurrent);
  }
  drawHeader(pools);
  const [isFirst, isAnother] = [shown === undefined, shown !== key];
  if (isAnother) main.replaceChildren();
  fill(main, content);
  main.removeAttribute("aria-busy");
  const title = main.querySelector("h1");
  document.title = `${title.textContent} · ${pool()} · Moorage`;
  if (isAnother) scrollTo(0, history.state?.scroll ?? 0);
  if (isAnother && !isFirst && !document.activeElement.matches("#search, #pool")) title.focus({ preventScroll: true });
  [shown, shownAt] = [key, new Date()];
  return cost;
}

/** A refusal of this view is no loss of the server. */
function explain(error) {
  if (![403, 404, 422].includes(error.status)) throw error;
  return [heading("This cannot be shown"), note(error.message)];
}

function drawHeader(pools) {
  const { id, role, tenant } = session.caller;
  const names = [...new Set([...pools, pool()])].sort();
  fill(byId("pool"), names.map((name) => el("option", { value: name }, name)));
  byId("pool").value = pool();
  byId("home").href = to({});
  fill(byId("tabs"), tabs());
  fill(byId("caller"), `${id} · ${tenant ?? role}`);
}

function showConnection(state, error) {
  const isLocked = state === "locked";
  document.body.dataset.connection = state;
  fill(byId("connection"), CONNECTION[state]);
  byId("lost").hidden = state !== "lost";
  byId("sign-in").hidden = !isLocked;
  for (const id of ["pool", "find", "tabs", "caller", "sign-out"]) byId(id).hidden = isLocked || !session.caller;
  if (state === "lost") {
    const cause = error.status === undefined ? "This screen could not be drawn." : error.message;
    const age = shownAt ? ` This is the pool as it was at ${shownAt.toLocaleTimeString()}.` : "";
    fill(byId("lost"), `${cause}${age} Trying again…`);
  } else if (isLocked) {
    dialog.close();
    main.replaceChildren();
    document.title = "Moorage";
    byId("toast").hidden = true;
    session.caller = shown = shownAt = undefined;
    byId("refused").hidden = !(badLink || hasToken());
    fill(byId("refused"), badLink ?? "The server refused that token.");
    byId("token").focus();
  }
  badLink = undefined;
}

function go(address, { replace = false } = {}) {
  if (!replace) history.replaceState({ scroll: scrollY }, "");
  history[replace ? "replaceState" : "pushState"](null, "", address);
  return arrive();
}

function arrive() {
  clearTimeout(typing);
  kept.clear();
  if (document.activeElement !== search) search.value = param("view") === "search" ? param("q") : "";
  main.setAttribute("aria-busy", "true");
  return live.refresh();
}

function afterTyping(then) {
  clearTimeout(typing);
  typing = setTimeout(then, TYPING_MS);
}

const showResults = () => go(to({ view: "search", q: search.value }), { replace: param("view") === "search" });
const results = () => [...main.querySelectorAll("a.hit")];

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (button) return dialog.open(button.dataset.action, JSON.parse(button.dataset.subject));
  const address = event.target.closest('a[href^="?"]')?.getAttribute("href");
  if (!address || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  dialog.close();
  go(address);
});
main.addEventListener("input", ({ target }) => {
  const address = () => changed({ [target.dataset.param]: target.value || target.dataset.empty, offset: null });
  if (target.matches("select[data-param]")) go(address());
  else if (target.matches("[data-param]")) afterTyping(() => go(address(), { replace: true }));
});
main.addEventListener("pick", ({ detail: node }) => go(to({ node })));
byId("pool").addEventListener("change", ({ target }) => {
  // The last pool's figures must not stand under this one's name.
  main.replaceChildren();
  shownAt = undefined;
  go(to({ pool: target.value, view: param("view") === "search" ? null : param("view") }));
});

search.addEventListener("input", () => afterTyping(showResults));
byId("find").addEventListener("submit", async (event) => {
  event.preventDefault();
  await showResults();
  if (!results().length) return;
  search.blur();
  results()[0].click();
});
document.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && !event.target.closest("input, textarea, select, dialog")) {
    search.focus();
    search.select();
  } else if (step && event.target.matches("#search, a.hit")) {
    const stops = [search, ...results()];
    stops[stops.indexOf(event.target) + step]?.focus();
  } else return;
  event.preventDefault();
});

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(byId("token").value.trim());
  event.target.reset();
  arrive();
});
byId("sign-out").addEventListener("click", () => {
  dropToken();
  arrive();
});

async function begin() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code !== null) {
    history.replaceState(null, "", location.pathname + location.search);
    await signIn(code).catch((error) => (badLink = error.message));
    session.caller = null;
  }
  dialog.close();
  // A box keeps its text for as long as it has the focus.
  if (document.activeElement.matches("input")) document.activeElement.blur();
  arrive();
}

history.scrollRestoration = "manual";
addEventListener("pagehide", () => history.replaceState({ scroll: scrollY }, ""));
// Back and Forward, and also a link that is pasted into an open tab, which changes only the #.
addEventListener("popstate", begin);
begin();
