// Figures as people read them.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const thousandths = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

export const number = (value) => thousandths.format(value);
export const percent = (fraction, digits = 0) => `${(100 * fraction).toFixed(digits)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const member = ({ id, index }) => (index ? `${id}[${index}]` : id);

export function amount(resource, value) {
  if (resource !== "memory" && resource !== "disk") return number(value);
  const power = Math.min(BYTE_UNITS.length - 1, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${number(+(value / 1024 ** power).toFixed(1))} ${BYTE_UNITS[power]}`;
}

export const amounts = (resources) =>
  Object.entries(resources)
    .map(([name, value]) => `${amount(name, value)} ${name}`)
    .join(", ");
