// <node-map>: the nodes on a canvas. It is only as tall as its window, and draws only what is in view.

import { el, fill } from "./dom.js";
import { percent } from "./format.js";
import { TITLE_HEIGHT, layOut, neighbour } from "./layout.js";

const ROOM = 560; // the max-height of .map
const STOPS = [0, 0.5, 0.75, 0.9, 1]; // as in .ramp
const SHADES = 101;
const NAMED_SIZE = 70;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const pen = new OffscreenCanvas(SHADES, 1).getContext("2d");
  const ramp = pen.createLinearGradient(0, 0, SHADES, 0);
  STOPS.forEach((stop, i) => ramp.addColorStop(stop, colour(`heat-${i}`)));
  pen.fillStyle = ramp;
  pen.fillRect(0, 0, SHADES, 1);
  const { data } = pen.getImageData(0, 0, SHADES, 1);
  const shades = Array.from({ length: SHADES }, (_, i) => {
    const [red, green, blue] = data.slice(4 * i, 4 * i + 3);
    return { fill: `rgb(${red},${green},${blue})`, ink: 0.3 * red + 0.59 * green + 0.11 * blue > 140 ? "#10202a" : "#fff" };
  });
  const named = ["ink", "muted", "closed", "bad", "over"].map((name) => [name, colour(name)]);
  return { shades, ...Object.fromEntries(named) };
}

function shadeOf(theme, { state, share }) {
  if (state !== "open" || share === null) return { fill: theme.closed, ink: theme.muted };
  return share > 1 ? { fill: theme.over, ink: "#fff" } : theme.shades[Math.floor(Math.max(0, share) * (SHADES - 1))];
}

function drawCell(pen, theme, cell, size) {
  const [{ x, y, state, share }, shade] = [cell, shadeOf(theme, cell)];
  pen.fillStyle = shade.fill;
  if (size < 16) {
    pen.fillRect(x, y, size, size);
  } else {
    pen.beginPath();
    pen.roundRect(x, y, size, size, size / 8);
    pen.fill();
  }
  const hasName = size >= NAMED_SIZE;
  const [centre, middle] = [x + size / 2, y + size / 2 - 8 * hasName];
  pen.fillStyle = shade.ink;
  if (state !== "open") drawMark(pen, theme, state, centre, middle, Math.min(size, 44));
  else if (size >= 36) pen.fillText(share === null ? "–" : percent(share), centre, middle + 1);
  if (hasName) pen.fillText(shortName(pen, cell.id, size - 8), centre, middle + 22);
}

/** Hosts share their domain, so that goes first. */
function shortName(pen, id, width) {
  const host = /^[^.]*[a-z][^.]*(?=\.)/i.exec(id)?.[0] ?? id;
  return shortened(pen, pen.measureText(id).width <= width ? id : host, width);
}

function drawMark(pen, theme, state, x, y, size) {
  const reach = Math.max(2.5, size / 4);
  pen.strokeStyle = state === "down" || state === "unreachable" ? theme.bad : theme.ink;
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

/** Give it a `map` from the server, and `isByUse`. It sends "pick" with the id of a node. */
class NodeMap extends HTMLElement {
  #layout = layOut([], 0, ROOM);
  #theme = null;
  #selected = null;
  #frame = 0;
  #connection = null;

  connectedCallback() {
    const label = "Map of nodes. Arrow keys choose a node, and Enter opens it.";
    const canvas = (this.canvas = el("canvas"));
    const view = (this.view = el("div.map", { tabindex: 0, role: "application", "aria-label": label }, el("div", canvas)));
    this.readout = el("p.readout", { "aria-live": "polite" });
    this.replaceChildren(view, this.readout);
    view.addEventListener("scroll", () => this.#redraw());
    view.addEventListener("keydown", (event) => this.#steer(event));
    canvas.addEventListener("mousemove", (event) => this.#describe(this.#under(event)));
    canvas.addEventListener("mouseleave", () => this.#describe());
    canvas.addEventListener("click", (event) => this.#pick(this.#under(event)));

    const { signal } = (this.#connection = new AbortController());
    const repaint = () => {
      this.#theme = readTheme();
      this.#show();
    };
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint, { signal });
    const observer = new ResizeObserver(() => requestAnimationFrame(() => this.#show()));
    observer.observe(view);
    signal.addEventListener("abort", () => observer.disconnect());
    repaint();
  }

  disconnectedCallback() {
    this.#connection.abort();
  }

  takeOver({ map, isByUse }) {
    Object.assign(this, { map, isByUse });
    this.#show();
  }

  #show() {
    const groups = this.map.groups.map((group) => ({ ...group, shares: this.isByUse ? group.measured : group.fullness }));
    this.#layout = layOut(groups, this.view.clientWidth, ROOM);
    this.canvas.parentElement.style.height = `${this.#layout.height}px`;
    if (!this.canvas.matches(":hover")) this.#describe();
    this.#redraw();
  }

  #pick(cell) {
    if (cell) this.dispatchEvent(new CustomEvent("pick", { detail: cell.id, bubbles: true }));
  }

  /** Marks a node, and scrolls to it. */
  #select(id) {
    this.#selected = id;
    const cell = this.#cursor();
    if (cell) {
      const lowest = cell.y + this.#layout.pitch + 4 - this.view.clientHeight;
      this.view.scrollTop = Math.min(cell.y - TITLE_HEIGHT, Math.max(this.view.scrollTop, lowest));
    }
    this.#describe();
    this.#redraw();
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
    const of = this.isByUse ? "measured in use" : `of ${cell?.resource} booked`;
    fill(this.readout, cell && `${cell.id}: ${cell.share === null ? "no figure" : `${percent(cell.share)} ${of}`}, ${cell.state}`);
  }

  #steer(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter") return this.#pick(this.#cursor());
    const { cells } = this.#layout;
    const [from, arrow] = [this.#cursor(), ARROWS[event.key]];
    let to = { Home: cells[0], End: cells.at(-1) }[event.key];
    if (arrow) to = from ? neighbour(cells, from, ...arrow) : cells[0];
    if (!to) return;
    event.preventDefault();
    this.#select(to.id);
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
    const unnamed = this.map.by ? `no ${this.map.by}` : "all nodes";
    for (const title of titles.filter(inView)) {
      pen.fillText(shortened(pen, title.name || unnamed, title.width), title.x, title.y + 8);
    }
    Object.assign(pen, { font: "600 12px system-ui", textAlign: "center" });
    for (const cell of cells.filter(inView)) drawCell(pen, this.#theme, cell, size);

    const cursor = this.#cursor();
    if (!cursor) return;
    Object.assign(pen, { strokeStyle: this.#theme.ink, lineWidth: 2.5 });
    pen.beginPath();
    pen.roundRect(cursor.x - 2, cursor.y - 2, size + 4, size + 4, size / 6);
    pen.stroke();
  }
}

customElements.define("node-map", NodeMap);
