// Talks to the server. Every failure becomes a sentence for a person.

const TOKEN_KEY = "moorage.token";
const READ_MS = 15_000;
const PLAN_MS = 180_000;
// What a read is taken to cost at most when the server does not say.
const UNTIMED_MS = 10;

/** Its `status` is 0 if no answer came. */
export class Failure extends Error {
  constructor(status, detail) {
    super(detail ?? `The server answered with status ${status}.`);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);
export const dropToken = () => sessionStorage.removeItem(TOKEN_KEY);

/** Gives the answer's `body`, and the milliseconds of processor time that it `cost` the server. */
async function call(url, { token = sessionStorage.getItem(TOKEN_KEY), method, json, patience }) {
  const headers = { "Content-Type": "application/json", ...(token !== null && { Authorization: `Bearer ${token}` }) };
  const options = { method, headers, body: JSON.stringify(json), cache: "no-store", signal: AbortSignal.timeout(patience) };
  const began = performance.now();
  let response, body;
  try {
    response = await fetch(url, options);
    body = await response.json();
  } catch (error) {
    if (response?.ok === false) throw new Failure(response.status);
    throw new Failure(0, error.name === "TimeoutError" ? "The server is slow to answer." : "The server cannot be reached.");
  }
  if (!response.ok) throw new Failure(response.status, body.detail);
  const timed = /dur=([\d.]+)/.exec(response.headers.get("Server-Timing"));
  return { body, cost: timed ? Number(timed[1]) : Math.min(UNTIMED_MS, performance.now() - began) };
}

function route(path, query) {
  const given = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, value]));
  return `v1/${path}?${new URLSearchParams(given)}`;
}

export const get = (path, query = {}) => call(route(path, query), { patience: READ_MS });
export const post = (path, query, json) => call(route(path, query), { method: "POST", json, patience: PLAN_MS });

/** Trades the code of a printed link for a token. */
export async function signIn(code) {
  keepToken((await call("sign-in", { method: "POST", token: code, patience: READ_MS })).body.token);
}
