// Finds boxes by their names, or failing that by the text of the user's line, or else of their kernel.

import { kernelsIn, kernelsOf } from "kernels.js";
import { data, isEnd, originOf } from "model.js";

const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const squeezed = (text) => text.replace(/\s+/g, "").toLowerCase();

/** A word may be part of a name. Numbers, kernels' numbers and the file in FILE:LINE match only as a whole. */
function testFor(word) {
  const isPlace = /.:\d+$/.test(word), isKernel = /^k\d+(_|$)/i.test(word);
  const before = isPlace || isKernel ? "(?<![\\w.-])" : /^\d/.test(word) ? "(?<!\\d)" : "";
  const pattern = new RegExp(before + escaped(isPlace ? word.split(/[/\\]/).at(-1) : word) + (/\d$/.test(word) ? "(?!\\d)" : ""), "i");
  const isInKernel = (box) => hasOwnLine(box) && kernelsOf(box).some((kernel) => pattern.test(kernel.name));
  return (box) => pattern.test(namesOf(box)) || (isKernel && isInKernel(box));
}

const hasOwnLine = (box) => box.kind === "operator" || (box.node !== undefined && box.kind !== "control" && box.kind !== "prepare");

function originsOf(box) {
  if (box.kind === "operator" || box.kind === "kernel") return box.children.flatMap(originsOf);
  return box.node === undefined || box.kind === "prepare" ? [] : [originOf(box.node)];
}

function namesOf(box) {
  const weights = box.kind === "operator" ? box.children.flatMap((child) => child.weights) : box.kind === "control" ? [] : box.weights;
  const origins = originsOf(box).flatMap((origin) => [origin.operator, origin.scope, origin.place]);
  return (box.names ??= [box.title, box.subtitle, box.scope, ...origins, ...weights].join("\n"));
}

/** Returns the outermost boxes that match, in the order of the program. */
export function find(root, query) {
  const tests = query.split(/\s+/).filter(Boolean).map(testFor), piece = squeezed(query);
  if (!piece) return [];
  let sources;
  const ways = [
    (box) => tests.every((test) => test(box)),
    (box) => originsOf(box).some((origin) => squeezed(origin.lines[origin.line] ?? "").includes(piece)),
    (box) => {
      sources ??= data.sources.map((source) => squeezed(source).includes(piece));
      return box.kind === "kernel" && kernelsIn(box).some((kernel) => sources[kernel.source]);
    },
  ];
  for (const matches of ways) {
    const outermost = (box) => (isEnd(box) ? [] : box.kind !== "range" && matches(box) ? [box] : box.children.flatMap(outermost));
    const found = root.children.flatMap(outermost);
    if (found.length) return found;
  }
  return [];
}
