// Keeps the page current: events say when to read again, and reads are paced.

import { subscribe } from "./api.js";

const PACE_MS = 1000;
// A dead link may never close the stream, so a quiet pool is read now and then too.
const QUIET_MS = 10_000;
const RETRY_MS = [500, 1000, 2000, 5000];

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Follows a pool until `signal` aborts or the server wants a token.
 * `refresh(signal)` reads and shows the pool and gives its seq; `onState` hears
 * "live", "lost" or "locked".
 */
export async function follow(pool, signal, { refresh, onEvents, onState }) {
  let failures = 0;
  while (!signal.aborted) {
    const attempt = new AbortController();
    const current = AbortSignal.any([signal, attempt.signal]);
    let stale = false;

    const listen = async (stream) => {
      for await (const events of stream) {
        stale = true;
        onEvents(events);
      }
    };
    const keepFresh = async () => {
      let readAt = performance.now();
      for (await sleep(PACE_MS); !current.aborted; await sleep(PACE_MS)) {
        failures = 0;
        if (document.hidden || !(stale || performance.now() - readAt > QUIET_MS)) continue;
        stale = false;
        await refresh(current);
        readAt = performance.now();
      }
    };

    let failure;
    try {
      const stream = await subscribe(pool, await refresh(current), current);
      onState("live");
      await Promise.race([listen(stream), keepFresh()]);
    } catch (error) {
      failure = error;
    }
    attempt.abort();
    if (signal.aborted) return;
    if (failure?.status === 401) return onState("locked");
    onState("lost", failure);
    await sleep(RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
  }
}
