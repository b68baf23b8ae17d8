// Turns the rows and tracks of `placement.py` into pixels, for the groups that are open.
// A box reaches `left` and `right` of its track, which is at its `x`. Its `x` and `y` count from those of its parent.

import { costsText, counted, joined, kernelsIn } from "kernels.js";
import { around, isEnd } from "model.js";

const GAP = 22, SPACE = 14, LONGEST_LINE = 84;
export const LINE = 14, FOLD = 22;
const pen = document.createElement("canvas").getContext("2d"), widths = new Map();

function widthOf(text, font) {
  if (!widths.has(font + text)) widths.set(font + text, Object.assign(pen, { font }).measureText(text).width);
  return widths.get(font + text);
}

const shortened = (text) => (text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE / 2)}…${text.slice(-LONGEST_LINE / 2)}` : text);

/** A box's title, and the lines under it. Those leave out the part of its Cell's name that the groups around it show. */
function labelOf(box) {
  const outer = [...around(box)].find((each) => each.scope)?.scope ?? "";
  const scope = box.kind === "cell" || box.scope === outer ? "" : box.scope.startsWith(`${outer}.`) ? box.scope.slice(outer.length + 1) : box.scope;
  const kernels = kernelsIn(box), lines = [box.title, joined(scope, box.subtitle)];
  if (kernels.length) {
    const names = box.kind === "kernel" ? kernels.map((kernel, n) => (n ? kernel.name.split("_")[0] : kernel.name)).join(", ") : counted(kernels.length, "kernel");
    lines.push(joined(names, costsText(kernels)));
  }
  return lines.filter(Boolean).map(shortened);
}

export function measure(box, isOpen) {
  box.isOpen = !box.parent || (box.children.length > 0 && isOpen(box));
  if (!box.parent || isEnd(box)) {
    box.half = box.head = 0;
  } else if (!box.label) {
    box.label = labelOf(box);
    const text = Math.max(...box.label.map((line, n) => widthOf(line, `${n ? "11px" : "600 13px"} system-ui, sans-serif`)));
    box.half = Math.ceil(text / 2) + (box.children.length ? FOLD + 2 : 14);
    box.head = 10 + LINE * box.label.length;
  }
  Object.assign(box, { left: box.half, right: box.half, height: box.head });
  if (box.isOpen) {
    for (const child of box.children) measure(child, isOpen);
    placeTracks(box);
    placeRows(box);
  }
}

function placeTracks(box) {
  const reach = { [-1]: Array(box.rows).fill(0), 1: Array(box.rows).fill(0) };
  const extent = (item, side) => box.children[item]?.[side > 0 ? "right" : "left"] ?? 0;
  for (const [side, items] of box.tracks) {
    let distance = 0;
    for (const item of side ? items : []) {
      distance = Math.max(distance, Math.max(...reach[side].slice(...box.spans[item])) + SPACE + extent(item, -side));
    }
    for (const item of items) {
      (box.children[item] ?? box.wires[item - box.children.length]).x = side * distance;
      for (const edge of side ? [side] : [-1, 1]) reach[edge].fill(distance + extent(item, edge), ...box.spans[item]);
    }
  }
  box.left = Math.max(box.half, Math.max(...reach[-1]) + SPACE);
  box.right = Math.max(box.half, Math.max(...reach[1]) + SPACE);
}

/** The gap under a row grows with the distance that wires cross in it, so that they do not run flat. */
function placeRows(box) {
  const heights = Array(box.rows).fill(0), across = Array(box.rows).fill(0);
  for (const child of box.children) heights[child.row] = Math.max(heights[child.row], child.height);
  for (const wire of box.wires.filter((each) => !each.isBack)) {
    for (const target of wire.targets) {
      const { start, lane, end } = course(wire, target);
      across[wire.source.row] = Math.max(across[wire.source.row], Math.abs(lane - start));
      across[target.row - 1] = Math.max(across[target.row - 1], Math.abs(end - lane));
    }
  }
  box.tops = [box.head];
  box.bottoms = [];
  heights.forEach((height, row) => {
    const isBare = row === 0 ? !box.incoming.length : row === box.rows - 2 && !box.outgoing.length;
    box.bottoms[row] = box.tops[row] + height;
    box.tops[row + 1] = box.bottoms[row] + (isBare ? SPACE + 4 : GAP) + Math.min(3 * GAP, Math.round(across[row] / 14));
  });
  for (const child of box.children) child.y = box.tops[child.row];
  box.height = box.bottoms.at(-1);
}

/** Where a wire leaves or meets a box: at its own outlet or inlet if that is open, and otherwise towards its other end. */
function contact(box, kind, number, towards) {
  if (box.isOpen) return box.x + box.children.filter((child) => child.kind === kind)[number].x;
  return box.x + Math.max(-box.half / 2, Math.min(box.half / 2, (towards - box.x) / 5));
}

function course(wire, target) {
  const { source } = wire, hasLane = wire.isBack || target.row > source.row + 1;
  const start = contact(source, "outlet", source.outgoing.indexOf(wire), hasLane ? wire.x : target.x);
  const end = contact(target, "inlet", target.incoming.indexOf(wire), hasLane ? wire.x : source.x);
  return { start, lane: hasLane ? wire.x : start, end };
}

export function pathOf(wire) {
  const { source } = wire, { tops, bottoms } = source.parent;
  const bend = (from, to, row) => `V${bottoms[row]}C${from} ${0.4 * bottoms[row] + 0.6 * tops[row + 1]} ${to} ${0.8 * bottoms[row] + 0.2 * tops[row + 1]} ${to} ${tops[row + 1]}`;
  const paths = wire.targets.map((target) => {
    const { start, lane, end } = course(wire, target);
    let path = `M${start} ${source.y + source.height}`;
    if (wire.isBack) {
      // Back edges that lie further out also turn further from their boxes, so that they nest.
      const turn = 7 + 3 * source.parent.wires.filter((each) => each.isBack && Math.abs(each.x) < Math.abs(lane)).length % 10;
      path += `V${bottoms[source.row] + turn}H${lane}V${target.y - turn - 3}H${end}V${target.y}`;
    } else {
      path += (target.row > source.row + 1 ? bend(start, lane, source.row) : "") + bend(lane, end, target.row - 1);
    }
    return isEnd(target) ? path : `${path}m-3.5 -5.5l3.5 5l3.5 -5`;
  });
  return paths.join("");
}

/** The rectangle of a box, or of its head alone, in the root's coordinates. */
export function rectangleOf(box, headOnly = false) {
  let x = 0, y = 0;
  for (let each = box; each.parent; each = each.parent) [x, y] = [x + each.x, y + each.y];
  return headOnly ? { x: x - box.half, y, width: 2 * box.half, height: box.head } : { x: x - box.left, y, width: box.left + box.right, height: box.height };
}
