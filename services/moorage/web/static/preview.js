// A rebalance preview: sends a dry run, then picks its plan out of the pool's events.

import { send } from "./api.js";
import { el, fill, note } from "./dom.js";
import { plan } from "./panels.js";

export class Preview {
  #asked = null;

  constructor(panel) {
    this.panel = panel;
  }

  reset() {
    this.#finish(note("See what a rebalance would do. A preview moves nothing."));
  }

  async ask(pool, goal) {
    if (this.#asked?.goal === goal) return;
    // The plan may overtake the answer that says after which seq to look for it.
    const asked = (this.#asked = { goal, after: Infinity, plans: [] });
    fill(this.panel, note("Planning…"));
    const answer = await send({ type: "rebalance", pool, goal, dry_run: true })
      .catch((error) => ({ type: "rejected", detail: error.message }));
    if (asked !== this.#asked) return;
    if (answer.type === "rejected") return this.fail(answer.detail);
    asked.after = answer.seq;
    this.hear([]);
  }

  hear(texts) {
    const asked = this.#asked;
    if (!asked) return;
    for (const event of texts.map((text) => JSON.parse(text))) {
      const isPlan = event.type === "planned" && event.dry_run && event.part === 1;
      if (isPlan && event.goal === asked.goal) asked.plans.push(event);
    }
    const found = asked.plans.find(({ seq }) => seq > asked.after);
    if (found) this.#finish(plan(found));
  }

  fail(cause) {
    if (this.#asked) this.#finish(el("p.bad", `No preview: ${cause}`));
  }

  #finish(content) {
    this.#asked = null;
    fill(this.panel, content);
  }
}
