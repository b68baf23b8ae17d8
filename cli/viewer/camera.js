// Pans and zooms the graph, by pointer, wheel and touch. A point of the graph is seen at `offset + scale * point`.

import { byId } from "dom.js";

const canvas = byId("canvas"), world = byId("world");
const MARGIN = 16, TOOLS = 40, DRAG = 4, LARGEST = 3, SMALLEST = 0.002;
export const LEGIBLE = 0.75;
let x = 0, y = 0, scale = 1;
let fitted; // the rectangle that fills the window, until the user moves away from it

function moveTo(...view) {
  [x, y, scale] = view;
  fitted = undefined;
  world.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

const room = () => ({ width: canvas.clientWidth - 2 * MARGIN, height: canvas.clientHeight - MARGIN - TOOLS });
export const scaleToFit = ({ width, height }) => Math.max(SMALLEST, Math.min(room().width / width, room().height / height));

function centre(rectangle, newScale) {
  const { width, height } = room();
  moveTo(MARGIN + width / 2 - newScale * (rectangle.x + rectangle.width / 2), MARGIN + height / 2 - newScale * (rectangle.y + rectangle.height / 2), newScale);
}

export function fit(rectangle) {
  centre(rectangle, Math.min(1.15, scaleToFit(rectangle)));
  fitted = rectangle;
}

export const pan = (across, down) => moveTo(x + across, y + down, scale);

export function zoom(factor, atX = canvas.clientWidth / 2, atY = canvas.clientHeight / 2) {
  const change = Math.max(SMALLEST, Math.min(LARGEST, scale * factor)) / scale;
  moveTo(atX + (x - atX) * change, atY + (y - atY) * change, scale * change);
}

/** Keeps a box still on the screen, though the graph around it has changed. */
export const follow = (from, to) => pan(scale * (from.x + from.width / 2 - to.x - to.width / 2), scale * (from.y - to.y));

/** Makes a rectangle seen and legible: by the least move if it is near, and otherwise in the middle. */
export function show(rectangle) {
  const { width, height } = room();
  const overshoot = (start, length, limit) => Math.max(MARGIN - start, Math.min(0, MARGIN + limit - start - length));
  const across = overshoot(x + scale * rectangle.x, scale * rectangle.width, width), down = overshoot(y + scale * rectangle.y, scale * rectangle.height, height);
  if (scale < LEGIBLE - 0.15) centre(rectangle, 1);
  else if (Math.abs(across) > width / 4 || Math.abs(down) > height / 4) centre(rectangle, scale);
  else if (across || down) pan(across, down);
}

const pointers = new Map();
const positionOf = (event) => ({ x: event.clientX - canvas.getBoundingClientRect().x, y: event.clientY - canvas.getBoundingClientRect().y });
const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y);
export let wasDragged = false;

canvas.addEventListener("pointerdown", (event) => {
  if (event.button === 2) return;
  if (event.isPrimary) pointers.clear();
  pointers.set(event.pointerId, positionOf(event));
  wasDragged = false;
});

canvas.addEventListener("pointermove", (event) => {
  const last = pointers.get(event.pointerId), now = positionOf(event);
  if (!last || !event.buttons || (!wasDragged && distance(last, now) < DRAG)) return;
  wasDragged = true;
  canvas.setPointerCapture(event.pointerId);
  const other = [...pointers.values()].find((each) => each !== last);
  pan((now.x - last.x) / pointers.size, (now.y - last.y) / pointers.size);
  if (other) zoom(distance(now, other) / distance(last, other), (now.x + other.x) / 2, (now.y + other.y) / 2);
  pointers.set(event.pointerId, now);
});

for (const name of ["pointerup", "pointercancel"]) addEventListener(name, (event) => pointers.delete(event.pointerId));

// A pinch on a touchpad arrives as a wheel event with Ctrl.
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const unit = event.deltaMode ? 32 : 1, at = positionOf(event);
  if (event.ctrlKey || event.metaKey) zoom(Math.exp(-Math.max(-25, Math.min(25, event.deltaY * unit)) / 100), at.x, at.y);
  else pan(-event.deltaX * unit, -event.deltaY * unit);
}, { passive: false });

let size = room();
new ResizeObserver(() => {
  if (fitted) fit(fitted);
  else pan((room().width - size.width) / 2, 0);
  size = room();
}).observe(canvas);
