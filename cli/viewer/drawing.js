// Draws a stage as SVG. Only what is inside open groups has elements, so a large model costs what is seen of it.

import { byId, svg } from "dom.js";
import { isOpen } from "folding.js";
import { FOLD, LINE, measure, pathOf } from "geometry.js";
import { kernelsIn, total } from "kernels.js";
import { around, isEnd, isProfiled, neighbours } from "model.js";

let elements = new Map(); // for boxes and wires
let boxes = new Map();

export const boxAt = (element) => boxes.get(element.closest(".box"));

export function draw(root) {
  measure(root, isOpen);
  [elements, boxes] = [new Map(), new Map()];
  byId("world").replaceChildren(contents(root));
  if (isProfiled) colourByTime([...boxes.values()].filter((box) => box.kind === "kernel" || !box.isOpen));
}

function contents(box) {
  for (const wire of box.wires) elements.set(wire, svg("path", { class: wire.isBack ? "wire back" : "wire", d: pathOf(wire) }));
  return svg("g", { role: "group" }, box.wires.map((wire) => elements.get(wire)), box.children.filter((child) => !isEnd(child)).map(drawBox));
}

function drawBox(box) {
  const { left, half, head, height } = box, corner = box.kind === "port" || box.kind === "test" ? head / 2 : 6;
  const frame = { x: -left, width: left + box.right, rx: corner };
  const made = svg(
    "g",
    { class: `box ${box.kind}`, transform: `translate(${box.x} ${box.y})`, role: "treeitem", "aria-label": box.label.join(", "), "data-key": box.key },
    box.isOpen && svg("rect", { class: "body", ...frame, height }),
    svg("rect", { class: "head", ...frame, height: head }),
    box.label.map((line, n) => svg("text", { class: n ? "line" : "title", y: 17 + LINE * n }, line)),
    box.children.length && [
      svg("rect", { class: "fold", x: -half, width: FOLD, height: head, rx: corner }),
      svg("path", { class: "chevron", d: `M${-half + 11} ${head / 2}${box.isOpen ? "m-4 -2l4 4l4 -4" : "m-2 -4l4 4l-4 4"}` }),
    ],
    svg("rect", { class: "border", ...frame, height }),
    box.mark && (!box.isOpen || box.node !== undefined) && svg("circle", { class: `dot ${box.mark}`, cx: box.right - corner / 2 - 5, cy: 0, r: 4.5 }),
    box.isOpen && contents(box),
  );
  if (box.children.length) made.ariaExpanded = box.isOpen;
  elements.set(box, made);
  boxes.set(made, box);
  return made;
}

/** The slowest box that is seen gets the full colour. */
function colourByTime(seen) {
  const times = seen.map((box) => total(kernelsIn(box), "time")), most = times.reduce((one, other) => Math.max(one, other), 1);
  seen.forEach((box, n) => elements.get(box).querySelector(".head").style.setProperty("--share", `${(80 * times[n]) / most}%`));
}

/** Marks the selection with its wires, and each match or the closed group that hides it. */
export function highlight(selected, matches) {
  for (const each of byId("world").querySelectorAll(".selected, .lit, .match")) each.classList.remove("selected", "lit", "match");
  const seen = (box) => elements.get([box, ...around(box)].find((each) => elements.has(each)));
  for (const box of matches) seen(box).classList.add("match");
  if (!selected) return;
  seen(selected).classList.add("selected");
  byId("canvas").ariaActiveDescendantElement = seen(selected);
  for (const side of ["incoming", "outgoing"]) {
    for (const wire of neighbours(selected, side).wires) elements.get(wire)?.classList.add("lit");
  }
}
