// Builds elements. A string only ever becomes a text node, so nobody's id can become markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

/** `el("p.muted", "text", child)`. Empty children are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  element.append(...present(children));
  return element;
}

/** Replaces what a panel holds, if it differs, and keeps the focus on the same link. */
export function fill(panel, ...children) {
  const fresh = present(children);
  const old = panel.childNodes;
  if (fresh.length === old.length && fresh.every((each, i) => each.isEqualNode(old[i]))) return;
  const focused = panel.contains(document.activeElement) && document.activeElement.dataset;
  panel.replaceChildren(...fresh);
  if (!focused) return;
  [...panel.querySelectorAll(".link")]
    .find(({ dataset }) => dataset.kind === focused.kind && dataset.id === focused.id)
    ?.focus({ preventScroll: true });
}

/** Offers [value, text] pairs. An unchanged list is left alone, as it may be open. */
export function offer(select, pairs, chosen) {
  fill(select, pairs.map(([value, text]) => new Option(text, value)));
  if (select.value !== chosen) select.value = chosen;
}

/** A button that selects a "node" or a "request". */
export function link(kind, id, text = id) {
  const button = el("button.link", text);
  Object.assign(button.dataset, { kind, id });
  return button;
}

export const note = (text) => el("p.muted", text);

export function gauge(name, figure, fraction) {
  const level = el("div");
  level.style.width = `${Math.min(100, 100 * fraction || 0)}%`;
  return el("div.gauge", el("div.spread", el("span", name), el("span.muted", figure)), el("div.bar", level));
}

export function table(headings, rows) {
  return el(
    "table",
    el("thead", el("tr", headings.map((heading) => el("th", heading)))),
    el("tbody", rows.map((row) => el("tr", row.map((cell) => el("td", cell))))),
  );
}
