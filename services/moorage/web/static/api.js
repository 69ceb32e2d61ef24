// Talks to the server. Events come through fetch, since EventSource cannot send a token.

const TOKEN_KEY = "moorage.token";
const TIMEOUT_MS = 15_000;

export class Refusal extends Error {
  constructor(status, detail) {
    super(detail ?? `The server answered ${status}.`);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

/** Trades the code of a printed link for a token. Gives the server's words if it refuses. */
export async function signIn(code) {
  try {
    const headers = { Authorization: `Bearer ${code}` };
    const response = await fetch("sign-in", { method: "POST", headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
    const body = await response.json();
    if (!response.ok) return body.detail;
    keepToken(body.token);
  } catch {
    return "That link could not be used.";
  }
}

async function call(path, query, options) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const headers = new Headers(options.headers);
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`);
  const url = `v1/${path}?${new URLSearchParams(given)}`;
  const response = await fetch(url, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.detail);
}

export async function get(path, query = {}) {
  return (await call(path, query, { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
}

export async function send(command) {
  const response = await call("commands", {}, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(command),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  return response.json();
}

/** Opens a pool's stream. The result yields the JSON text of its events, a batch at a time. */
export async function subscribe(pool, after, signal) {
  return batches((await call("events", { pool, after }, { signal })).body);
}

async function* batches(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    const events = lines.filter((line) => line.startsWith("data:")).map((line) => line.slice(5));
    if (events.length) yield events;
  }
}
