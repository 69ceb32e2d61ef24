// Figures as people read them.

import { now } from "./session.js";

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const FIRST = ["cpu", "memory", "disk"];
const thousandths = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const isBytes = (resource) => resource === "memory" || resource === "disk";

export const number = (value) => thousandths.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const member = ({ id, index, isOneOfMany }) => (index || isOneOfMany ? `${id}[${index}]` : id);
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

/** So that beside web[1], the first member is web[0] and not the whole of web. */
export function numbered(members) {
  const many = new Set(members.filter(({ index }) => index).map(({ id }) => id));
  return members.map((each) => ({ ...each, isOneOfMany: each.index === 0 && many.has(each.id) }));
}

/** Only what is exactly full is called 100%. */
export function percent(fraction, digits = 0) {
  const text = (100 * fraction).toFixed(digits);
  return `${text === "100" && fraction !== 1 ? (fraction < 1 ? "99" : "101") : text}%`;
}

export function amount(resource, value) {
  if (!isBytes(resource)) return number(value < 10 ? value : +value.toFixed(1));
  const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${number(+(value / 1024 ** power).toFixed(1))} ${BYTE_UNITS[power]}`;
}

/** Of what is measured, which is never exact. */
export const roughly = (resource, value) => amount(resource, value < 1 ? +value.toFixed(2) : +value.toFixed(1));

/** Exactly, as a command would have it. */
export function quantity(resource, value) {
  const power = isBytes(resource) && value ? [4, 3, 2].find((each) => value % 1024 ** each === 0) : 0;
  return power ? `${value / 1024 ** power}${BYTE_UNITS[power].slice(0, 2)}` : String(value);
}

export function inOrder(names) {
  const rank = (name) => (FIRST.includes(name) ? FIRST.indexOf(name) : FIRST.length);
  return [...new Set(names)].sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

export const amounts = (resources, show = amount) =>
  inOrder(Object.keys(resources)).map((name) => `${show(name, resources[name])} ${name}`).join(", ");

export function duration(seconds) {
  const [size, unit] = [[86_400, "d"], [3600, "h"], [60, "min"]].find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  return `${number(Math.round(Math.max(0, seconds) / size))} ${unit}`;
}

export const age = (time) => duration(now() - time);
export const moment = (time) => new Date(1000 * time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** A field of what the server sent. A resource may have any name, even "constructor". */
export const own = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);
