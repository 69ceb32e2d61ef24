// Builds elements. A string only ever becomes text, so nobody's id can become markup.

const SVG_TAGS = new Set(["svg", "path", "rect", "title"]);

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

function setAttribute(element, name, value) {
  // The content security policy forbids a style attribute, but not this.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value === true ? "" : value);
}

/** `el("a.muted", { href }, "text", child)`. Empty children and attributes are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (classes.some(Boolean)) element.setAttribute("class", classes.join(" ").trim());
  for (const [name, value] of Object.entries(children[0]?.constructor === Object ? children.shift() : {})) {
    if (value != null && value !== false) setAttribute(element, name, value);
  }
  element.append(...present(children));
  return element;
}

/** Makes an element hold these, changing only what differs, so that focus and typing survive. */
export function fill(parent, ...children) {
  const fresh = present(children).map((each) => (typeof each === "string" ? new Text(each) : each));
  const old = [...parent.childNodes];
  old.slice(fresh.length).forEach((each) => each.remove());
  fresh.forEach((each, i) => (old[i] ? update(old[i], each) : parent.append(each)));
}

function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) return old.data === fresh.data || (old.data = fresh.data);
  if (old.takeOver) return old.takeOver(fresh); // it draws itself
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  const { value } = fresh;
  fill(old, [...fresh.childNodes]);
  const isSet = old.matches("select") || old.matches("input:not(:focus)");
  if (isSet && old.value !== value) old.value = value;
}
