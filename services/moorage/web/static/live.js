// Keeps a screen current. It asks for the pool's seq, and reads again when that has changed.
// A stream would hold one of the six connections that a browser allows all its tabs together,
// and would have the server write out every event.

const POLL_MS = 500;
const LEAST_REST_MS = 900;
// Waits grow longer, and measured use changes, without any event.
const QUIET_MS = 10_000;
const RETRY_MS = 2000;
// After a read it rests so many times as long as that took the server, which placement shares.
const REST_RATIO = 50;
// One slow read, such as the one that loads the server's kernels, says little about the next.
const MOST_GROWTH = 4;

export class Pace {
  #lastCost = 0;

  restAfter(cost) {
    const usual = Math.min(cost, MOST_GROWTH * this.#lastCost);
    this.#lastCost = cost;
    return Math.max(LEAST_REST_MS, REST_RATIO * usual);
  }
}

export class Live {
  #seq = null;
  #readAt = 0;
  #rest = 0;
  #turn = 0;
  #timer = 0;
  #pace = new Pace();

  /** `pulse()` gives the seq, and `draw(isCurrent)` its cost. `onState` hears how it goes. */
  constructor({ pulse, draw, onState }) {
    Object.assign(this, { pulse, draw, onState });
    document.addEventListener("visibilitychange", () => document.hidden || this.#seq === null || this.refresh());
  }

  /** Reads now, and drops any read that is under way. */
  refresh() {
    this.#seq = null;
    clearTimeout(this.#timer);
    return this.#beat(++this.#turn);
  }

  async #beat(turn) {
    const isCurrent = () => turn === this.#turn;
    let pause = POLL_MS;
    try {
      if (this.#seq === null || !document.hidden) await this.#look(isCurrent);
    } catch (error) {
      if (!isCurrent()) return;
      if (error.status === undefined) reportError(error);
      [this.#seq, pause] = [null, RETRY_MS];
      if (error.status === 401) return this.onState("locked");
      this.onState("lost", error);
    }
    if (isCurrent()) this.#timer = setTimeout(() => this.#beat(turn), pause);
  }

  async #look(isCurrent) {
    const seq = await this.pulse();
    const age = performance.now() - this.#readAt;
    const isDue = this.#seq === null || (age >= this.#rest && (seq !== this.#seq || age >= QUIET_MS));
    if (!isDue || !isCurrent()) return;
    const cost = await this.draw(isCurrent);
    if (!isCurrent()) return;
    [this.#seq, this.#readAt, this.#rest] = [seq, performance.now(), this.#pace.restAfter(cost)];
    this.onState("live");
  }
}
