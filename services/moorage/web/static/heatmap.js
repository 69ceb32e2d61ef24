// The nodes on a canvas. It is only as tall as its window, and draws only what is in view.

import { percent } from "./format.js";
import { TITLE_HEIGHT, layOut, neighbour } from "./layout.js";

const ROOM = 640; // #map's max-height
const SHADES = 101;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const pen = new OffscreenCanvas(SHADES, 1).getContext("2d");
  const ramp = pen.createLinearGradient(0, 0, SHADES, 0);
  for (let stop = 0; stop <= 4; stop++) ramp.addColorStop(stop / 4, colour(`heat-${stop}`));
  pen.fillStyle = ramp;
  pen.fillRect(0, 0, SHADES, 1);
  const { data } = pen.getImageData(0, 0, SHADES, 1);
  const shades = Array.from({ length: SHADES }, (_, i) => `rgb(${data.slice(4 * i, 4 * i + 3)})`);
  const named = ["ink", "muted", "card", "closed", "bad", "focus"].map((name) => [name, colour(name)]);
  return { shades, ...Object.fromEntries(named) };
}

function drawCell(pen, theme, { x, y, state, utilisation }, size) {
  const shade = Math.round(Math.min(1, Math.max(0, utilisation)) * (SHADES - 1));
  pen.fillStyle = state === "open" ? theme.shades[shade] : theme.closed;
  if (size < 16) {
    pen.fillRect(x, y, size, size);
  } else {
    pen.beginPath();
    pen.roundRect(x, y, size, size, size / 8);
    pen.fill();
  }
  if (state !== "open") return drawMark(pen, theme, state, x + size / 2, y + size / 2, size);
  if (size < 36) return;
  pen.fillStyle = utilisation > 0.6 ? theme.card : theme.ink;
  pen.fillText(percent(utilisation), x + size / 2, y + size / 2 + 1);
}

function drawMark(pen, theme, state, x, y, size) {
  const reach = Math.max(2.5, size / 4);
  pen.strokeStyle = state === "down" ? theme.bad : theme.ink;
  pen.lineWidth = size < 16 ? 1.25 : 2;
  pen.beginPath();
  if (state === "draining") pen.arc(x, y, reach, 0, 2 * Math.PI);
  for (const slope of { cordoned: [-1], reconciling: [-1], down: [-1, 1], unreachable: [0] }[state] ?? []) {
    pen.moveTo(x - reach, y - slope * reach);
    pen.lineTo(x + reach, y + slope * reach);
  }
  pen.stroke();
}

function shortened(pen, text, width) {
  if (pen.measureText(text).width <= width) return text;
  // The end of a label is what tells "rack-101" from "rack-102".
  const letters = [...text].slice(-Math.ceil(width / 4));
  while (letters.length && pen.measureText(`…${letters.join("")}`).width > width) letters.shift();
  return `…${letters.join("")}`;
}

export class HeatMap {
  #map = { by: null, groups: [] };
  #layout = layOut([], 0, ROOM);
  #theme = readTheme();
  #selected = null;
  #frame = 0;

  constructor(view, readout, onSelect) {
    Object.assign(this, { view, readout, onSelect, canvas: view.querySelector("canvas") });
    view.addEventListener("scroll", () => this.#redraw());
    view.addEventListener("keydown", (event) => this.#steer(event));
    this.canvas.addEventListener("mousemove", (event) => this.#describe(this.#under(event)));
    this.canvas.addEventListener("mouseleave", () => this.#describe());
    this.canvas.addEventListener("click", (event) => {
      const cell = this.#under(event);
      if (cell) onSelect(cell.id);
    });
    new ResizeObserver(() => requestAnimationFrame(() => this.show(this.#map))).observe(view);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
      this.#theme = readTheme();
      this.#redraw();
    });
  }

  show(map) {
    this.#map = map;
    this.#layout = layOut(map.groups, this.view.clientWidth, ROOM);
    this.canvas.parentElement.style.height = `${this.#layout.height}px`;
    if (!this.canvas.matches(":hover")) this.#describe();
    this.#redraw();
  }

  /** Marks a node, or none, and scrolls to it. */
  select(id) {
    this.#selected = id;
    const cell = this.#cursor();
    if (cell) {
      const lowest = cell.y + this.#layout.pitch + 4 - this.view.clientHeight;
      this.view.scrollTop = Math.min(cell.y - TITLE_HEIGHT, Math.max(this.view.scrollTop, lowest));
    }
    this.#describe();
    this.#redraw();
  }

  /** The id that is this text, or else the first that contains it. */
  find(text) {
    const ids = this.#layout.cells.map(({ id }) => id);
    const part = text.trim().toLowerCase();
    return ids.includes(text) ? text : ids.find((id) => id.toLowerCase().includes(part));
  }

  #cursor() {
    return this.#layout.cells.find(({ id }) => id === this.#selected);
  }

  #under({ offsetX, offsetY }) {
    const { cells, pitch } = this.#layout;
    const within = (distance) => distance >= 0 && distance < pitch;
    const top = offsetY + this.view.scrollTop;
    return cells.find(({ x, y }) => within(offsetX - x) && within(top - y));
  }

  #describe(cell = this.#cursor()) {
    const text = cell ? `${cell.id}: ${percent(cell.utilisation)} used, ${cell.state}` : "";
    if (this.readout.textContent !== text) this.readout.textContent = text;
  }

  #steer(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const { cells } = this.#layout;
    const [from, arrow] = [this.#cursor(), ARROWS[event.key]];
    let to = { Home: cells[0], End: cells.at(-1) }[event.key];
    if (arrow) to = from ? neighbour(cells, from, ...arrow) : cells[0];
    if (!to) return;
    event.preventDefault();
    this.onSelect(to.id);
  }

  #redraw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    const { canvas, view } = this;
    const { cells, titles, size, pitch } = this.#layout;
    const [width, height] = [view.clientWidth, Math.min(ROOM, this.#layout.height)];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const top = view.scrollTop;
    const inView = ({ y }) => y > top - pitch - TITLE_HEIGHT && y < top + height;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(0, -top);

    Object.assign(pen, { font: "11px system-ui", textBaseline: "middle", fillStyle: this.#theme.muted });
    const unnamed = this.#map.by ? `no ${this.#map.by}` : "all nodes";
    for (const title of titles.filter(inView)) {
      pen.fillText(shortened(pen, title.name || unnamed, title.width), title.x, title.y + 8);
    }
    Object.assign(pen, { font: "600 12px system-ui", textAlign: "center" });
    for (const cell of cells.filter(inView)) drawCell(pen, this.#theme, cell, size);

    const cursor = this.#cursor();
    if (!cursor) return;
    Object.assign(pen, { strokeStyle: this.#theme.focus, lineWidth: 2.5 });
    pen.beginPath();
    pen.roundRect(cursor.x - 2, cursor.y - 2, size + 4, size + 4, size / 6);
    pen.stroke();
  }
}
