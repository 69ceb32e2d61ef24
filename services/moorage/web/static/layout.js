// Where each node's square goes: one block for each group, with squares as large as will fit.

const PITCHES = [104, 80, 56, 44, 34, 26, 20, 16, 13, 11, 10, 9, 8, 7];
const NARROWEST_BLOCK = 56;
const GAP = 10;
const MARGIN = 4;
export const TITLE_HEIGHT = 18;

function arrange(groups, width, pitch, across) {
  const stride = Math.floor((width - 2 * MARGIN + GAP) / across);
  const columns = Math.max(1, Math.floor((stride - GAP) / pitch));
  const tops = [];
  let y = MARGIN;
  for (let first = 0; first < groups.length; first += across) {
    const largest = Math.max(...groups.slice(first, first + across).map(({ ids }) => ids.length));
    tops.push(y);
    y += TITLE_HEIGHT + Math.ceil(largest / columns) * pitch + GAP;
  }
  return { pitch, across, stride, columns, tops, height: y - GAP + MARGIN };
}

function bestFit(groups, width, room) {
  const most = Math.max(1, Math.min(groups.length, Math.floor(width / (NARROWEST_BLOCK + GAP))));
  let best;
  for (const pitch of PITCHES) {
    best = Array.from({ length: most }, (_, i) => arrange(groups, width, pitch, i + 1))
      .reduce((a, b) => (b.height < a.height ? b : a));
    // Large squares are for small pools, which should not push the panels off the screen.
    if (best.height <= (pitch > 20 ? room / 2 : room)) break;
  }
  return best;
}

export function layOut(groups, width, room) {
  const { pitch, across, stride, columns, tops, height } = bestFit(groups, width, room);
  const titles = groups.map(({ name }, i) => ({
    name, x: MARGIN + (i % across) * stride, y: tops[Math.floor(i / across)], width: stride - GAP,
  }));
  const cells = groups.flatMap((group, g) =>
    group.ids.map((id, i) => ({
      id,
      state: group.states[i],
      share: group.shares[i],
      resource: group.fullest[i],
      x: titles[g].x + (i % columns) * pitch,
      y: titles[g].y + TITLE_HEIGHT + Math.floor(i / columns) * pitch,
    })),
  );
  return { pitch, size: pitch - Math.max(1, Math.round(pitch / 12)), height, titles, cells };
}

/** The nearest cell in the direction (dx, dy), favouring those straight ahead. */
export function neighbour(cells, from, dx, dy) {
  let [best, least] = [from, Infinity];
  for (const cell of cells) {
    const [x, y] = [cell.x - from.x, cell.y - from.y];
    const ahead = x * dx + y * dy;
    const distance = ahead + 20 * Math.abs(x * dy + y * dx);
    if (ahead > 0 && distance < least) [best, least] = [cell, distance];
  }
  return best;
}
