// Every action goes the same way: a form, then the server's plan, and only then the commands.

import { pool, to } from "../address.js";
import { post } from "../api.js";
import { byId, el, fill } from "../dom.js";
import { eventChip, eventWords } from "../events.js";
import { sentence } from "../format.js";
import { Pace } from "../live.js";
import { note } from "../widgets.js";
import { ACTIONS } from "./catalog.js";
import { canApply, planView } from "./plan.js";

const TOAST_MS = 8000;
const POOL_CHANGED = "This plan is out of date: the pool has changed since it was made.";
const FORM_CHANGED = "This plan is out of date: it was made for other choices.";

function field({ label, choices, suggest, whenNone, ...attributes }) {
  const { name, type, value } = attributes;
  if (type === "checkbox") return el("label.check", el("input", attributes), label);
  if (choices) return el("label", label, el("select", { name }, choices.map(([each, text]) => el("option", { value: each, selected: each === value }, text))));
  const input = el("input", { ...attributes, autocomplete: "off", spellcheck: "false", list: suggest && `${name}-list` });
  const list = suggest && el("datalist", { id: `${name}-list` });
  suggest?.().then((pairs) => {
    fill(list, pairs.map(([each, text]) => el("option", { value: each }, text)));
    if (!pairs.length) input.parentElement.after(el("p.warn", whenNone));
    else if (!input.value) input.setRangeText(pairs[0][0], 0, 0, "select"); // so that typing replaces it
  }, () => {}); // the plan will say what is wrong
  return [el("label", label, input), list];
}

export class ActionDialog {
  #element = byId("action");
  #form = this.#element.querySelector("form");
  #action = null;
  /** The preview on show, for as long as it stands. */
  #plan = null;
  /** Rises with each question, so that a late answer is known. */
  #turn = 0;
  #checkAt = 0;
  #pace = null;
  #toast = 0;

  /** `onDone` is given the address to go to, if there is one. */
  constructor(onDone) {
    this.onDone = onDone;
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#preview();
    });
    this.#form.addEventListener("input", () => this.#outdate(FORM_CHANGED));
    byId("cancel").addEventListener("click", () => this.close());
    byId("apply").addEventListener("click", () => this.#apply());
  }

  open(name, subject) {
    const action = (this.#action = ACTIONS[name](subject));
    const fields = action.fields?.filter(Boolean) ?? [];
    fill(byId("action-title"), action.title);
    byId("fields").replaceChildren();
    fill(byId("fields"), action.intro && el("p", action.intro), action.warning && el("p.warning", action.warning), fields.map(field));
    fill(byId("apply"), action.verb);
    byId("apply").className = action.isGrave ? "primary grave" : "primary";
    this.#show(null);
    this.#element.showModal();
    this.#form.querySelector("input")?.select();
    if (!fields.length || action.isReady) this.#preview();
  }

  close() {
    this.#element.close();
  }

  /** The pool's seq. After a change, the server is asked whether the plan still stands. */
  async hear(seq) {
    const [plan, turn] = [this.#plan, this.#turn];
    if (!this.#element.open || !plan || seq <= plan.seq || performance.now() < this.#checkAt) return;
    this.#checkAt = Infinity;
    const answer = await post("preview", this.#query(), plan.commands).catch(() => null);
    this.#checkAt = performance.now() + this.#pace.restAfter(answer?.cost ?? 0);
    if (!answer || turn !== this.#turn) return;
    if (answer.body.plan === plan.plan) this.#show(answer.body);
    else this.#outdate(POOL_CHANGED);
  }

  #query() {
    return { pool: pool(), id: this.#action.about };
  }

  #values() {
    const controls = [...this.#form.elements].filter(({ name }) => name);
    return Object.fromEntries(controls.map((each) => [each.name, each.type === "checkbox" ? each.checked : each.value.trim()]));
  }

  async #preview() {
    this.#show(null);
    fill(byId("plan"), note("Working out the plan…"));
    const turn = this.#turn;
    try {
      const { body } = await post("preview", this.#query(), this.#action.commands(this.#values()));
      if (turn !== this.#turn) return;
      [this.#checkAt, this.#pace] = [0, new Pace()];
      this.#show(body);
      byId("plan").firstElementChild.scrollIntoView({ block: "nearest" });
      // One Tab short of applying it, so that a held Enter cannot.
      if (canApply(body)) byId("show-plan").focus();
    } catch (error) {
      if (turn === this.#turn) this.#show(null, sentence(error.message));
    }
  }

  async #apply() {
    const [{ plan, commands }, action, values] = [this.#plan, this.#action, this.#values()];
    this.#hold(null);
    const turn = this.#turn;
    try {
      const events = (await post("apply", { ...this.#query(), plan }, commands)).body;
      const refusal = events.find(({ type }) => type === "rejected");
      if (refusal) throw new Error(`It was refused: ${refusal.detail}`);
      if (turn === this.#turn) this.close();
      this.#tell(el("b", `${action.title}: `), eventChip(events.at(-1)), " ", eventWords(events.at(-1)));
      this.onDone(action.leadsTo && to(action.leadsTo(values)));
    } catch (error) {
      const doubt = [0, 503].includes(error.status) ? " It may have been carried out; history will say." : "";
      const words = error.status === 409 ? `${POOL_CHANGED} Nothing was done.` : sentence(error.message) + doubt;
      if (this.#element.open && turn === this.#turn) this.#outdate(words);
      else this.#tell(el("b", `${action.title}: `), words);
    }
  }

  #show(plan, problem) {
    this.#hold(plan);
    fill(byId("plan"), plan && planView(plan));
    byId("plan").className = "";
    this.#say(problem);
  }

  #outdate(why) {
    const isOnShow = byId("plan").querySelector(".headline, .refusal");
    if (!isOnShow) return this.#show(null);
    this.#hold(null);
    byId("plan").className = "old";
    this.#say(why);
  }

  #hold(plan) {
    const [apply, again] = [byId("apply"), byId("show-plan")];
    const isApplicable = Boolean(plan && canApply(plan));
    if (!isApplicable && document.activeElement === apply) again.focus();
    [this.#plan, apply.disabled, again.className] = [plan, !isApplicable, isApplicable ? "" : "primary"];
    this.#turn++;
  }

  #say(problem) {
    byId("plan-note").hidden = !problem;
    fill(byId("plan-note"), problem);
    if (problem) byId("plan-note").scrollIntoView({ block: "nearest" });
  }

  #tell(...words) {
    const toast = byId("toast");
    toast.hidden = false;
    fill(toast, words);
    clearTimeout(this.#toast);
    this.#toast = setTimeout(() => (toast.hidden = true), TOAST_MS);
  }
}
