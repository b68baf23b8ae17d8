// Which groups are open. That goes by their keys, so a Cell stays open from one stage to the next.

import { LEGIBLE, scaleToFit } from "camera.js";
import { measure, rectangleOf } from "geometry.js";
import { around, walk } from "model.js";

const chosen = new Map();
export let isOverview = true;

/** Ranges and arms only divide their parent, so they open with it. */
export const isOpen = (box) => chosen.get(box.key) ?? (box.kind === "range" || box.kind === "arm");
const isStructure = (box) => ["cell", "range", "control", "arm"].includes(box.kind);

export function setOpen(box, open) {
  chosen.set(box.key, open);
  isOverview = false;
}

/** Returns whether any of the groups around a box was closed. */
export function uncover(box) {
  const closed = [...around(box)].filter((each) => !isOpen(each));
  for (const each of closed) setOpen(each, true);
  return closed.length > 0;
}

export function unfoldAll(root) {
  const open = (box) => box.children.filter(isStructure).forEach((child) => (setOpen(child, true), open(child)));
  open(root);
}

/** Opens groups from the outside in, for as long as the whole graph stays legible in the window. */
export function foldToOverview(root) {
  const opened = new Set(), sizes = new Map();
  const closedIn = (box) => box.children.filter(isStructure).flatMap((child) => (opened.has(child) ? closedIn(child) : [child]));
  const sizeOf = (box) => sizes.get(box) ?? sizes.set(box, [...walk(box)].length).get(box);
  const scale = () => (measure(root, (box) => opened.has(box)), scaleToFit(rectangleOf(root)));
  const least = Math.min(LEGIBLE, scale());

  function tryToOpen(boxes) {
    const withArms = boxes.flatMap((box) => [box, ...box.children.filter((child) => child.kind === "arm")]);
    for (const box of withArms) opened.add(box);
    if (boxes.length && scale() >= least) return true;
    for (const box of withArms) opened.delete(box);
    return false;
  }

  // Like groups open together or not at all. One that holds most of what is hidden may open alone.
  for (let closed = closedIn(root); ; closed = closedIn(root)) {
    const hidden = closed.reduce((sum, box) => sum + sizeOf(box), 0);
    const choices = [closed, closed.filter((box) => sizeOf(box) > 0.6 * hidden), ...closed.filter((box) => box.kind === "control").map((box) => [box])];
    if (!choices.some(tryToOpen)) break;
  }
  chosen.clear();
  for (const box of closedIn(root)) chosen.set(box.key, false);
  for (const box of opened) chosen.set(box.key, true);
  isOverview = true;
}
