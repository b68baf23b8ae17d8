// Where an arrow key leads. Up and down go along wires and through open groups; left and right stay in a row.

import { isEnd } from "model.js";

const seenIn = (box) => box.children.filter((child) => !isEnd(child));
const nearest = (boxes, cost) => boxes.reduce((best, box) => (!best || cost(box) < cost(best) ? box : best), undefined);

/** The box of a group that comes next after a row, in a direction. */
function beyond(group, row, step, x, wired = []) {
  const candidates = seenIn(group).filter((box) => (box.row - row) * step > 0), linked = candidates.filter((box) => wired.includes(box));
  return nearest(linked.length ? linked : candidates, (box) => 1e6 * Math.abs(box.row - row) + Math.abs(box.x - x));
}

function down(box, enters = true) {
  if (enters && box.isOpen) return beyond(box, 0, 1, 0);
  if (!box.parent) return undefined;
  return beyond(box.parent, box.row, 1, box.x, box.outgoing.flatMap((wire) => wire.targets)) ?? down(box.parent, false);
}

function up(box) {
  let above = beyond(box.parent, box.row, -1, box.x, box.incoming.map((wire) => wire.source));
  while (above?.isOpen) above = beyond(above, above.rows, -1, 0);
  return above ?? (box.parent.parent && box.parent);
}

function sideways(box, step) {
  const aside = seenIn(box.parent).filter((each) => each.row === box.row && (each.x - box.x) * step > 0);
  return nearest(aside, (each) => Math.abs(each.x - box.x)) ?? (box.parent.parent && sideways(box.parent, step));
}

export const MOVES = { ArrowDown: down, ArrowUp: up, ArrowLeft: (box) => sideways(box, -1), ArrowRight: (box) => sideways(box, 1) };
