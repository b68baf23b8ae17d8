// Which kernels compute a box, and what they cost.

import { ancestor, append, data, enclosing, isProfiled, walk } from "model.js";

/** For each of a stage's nodes, the kernels that are made from it in each of three ways. */
function indexOf(stage) {
  if (stage.kernels) return stage.kernels;
  stage.kernels = { node: new Map(), members: new Map(), views: new Map() };
  for (const [way, lists] of Object.entries(stage.kernels)) {
    for (const kernel of data.kernels) {
      for (const node of [kernel[way]].flat()) append(lists, ancestor(node, stage.number), kernel);
    }
  }
  return stage.kernels;
}

const places = new Map(data.kernels.map((kernel, place) => [kernel, place]));

function listed(boxes, lists) {
  return [...new Set(boxes.flatMap((box) => lists.get(box.node) ?? []))].sort((one, other) => places.get(one) - places.get(other));
}

/** The kernels that are drawn as this box or inside it. There are none before fusion. */
export function kernelsIn(box) {
  return (box.kernelsIn ??= listed([...walk(box)].filter((each) => each.kind === "kernel"), indexOf(box.stage).node));
}

export function kernelsOf(box) {
  const kernel = enclosing(box, "kernel");
  if (kernel || kernelsIn(box).length) return kernelsIn(kernel ?? box);
  // What is made from a branch or a loop itself, such as a copy of its result, runs outside it.
  const inside = [...walk(box)].filter((each) => each.node !== undefined && each.kind !== "control"), index = indexOf(box.stage);
  const computing = listed(inside, index.members);
  return computing.length ? computing : listed(inside, index.views);
}

/** A cost that depends on a symbol is a formula, and a sum with one in it is unknown. */
export function total(kernels, cost) {
  if (kernels.length === 1 && typeof kernels[0][cost] === "string") return kernels[0][cost];
  const each = kernels.map((kernel) => (typeof kernel[cost] === "string" ? NaN : kernel[cost] * (cost === "time" ? 1 : kernel.launches)));
  return each.reduce((sum, value) => sum + value, 0);
}

function scaled(value, units) {
  if (typeof value === "string") return `${value} ${units[0]}`;
  if (Number.isNaN(value)) return "";
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log10(Number(value.toPrecision(3))) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

const UNITS = { flops: ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"], bytes: ["B", "kB", "MB", "GB", "TB"], time: ["ns", "µs", "ms", "s"] };
export const costText = (kernels, cost) => scaled(total(kernels, cost), UNITS[cost]);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

const wholeTime = total(data.kernels, "time");

export function timeText(kernels) {
  if (!isProfiled) return "";
  if (kernels.every((kernel) => !kernel.launches)) return "not run";
  return `${costText(kernels, "time")} (${((100 * total(kernels, "time")) / wholeTime).toFixed(1)}%)`;
}

export const costsText = (kernels) => joined(costText(kernels, "flops"), costText(kernels, "bytes"), timeText(kernels));
