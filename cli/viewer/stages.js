// Compares stages: what a pass has changed, and where a box of one stage is in another.

import { ancestor, around, data, enclosing, nodesIn, stageAt } from "model.js";

/** The boxes that a stage's pass added or changed, outermost only, and those of the stage before that it removed. */
export function changesIn(stage) {
  if (stage.changes) return stage.changes;
  const changes = (stage.changes = { marked: [], removed: [] });
  if (!stage.number || data.stages[stage.number - 1].root === data.stages[stage.number].root) return changes;
  const before = stageAt(stage.number - 1);

  function mark(box) {
    const old = before.byNode.get(box.node);
    if (box.node !== undefined && old?.statement !== box.statement) {
      Object.assign(box, { mark: old ? "changed" : "added", before: old?.statement });
      changes.marked.push(box);
      for (const each of around(box)) each.mark ??= "changed";
    }
    if (box.mark !== "added") box.children.forEach(mark);
  }

  mark(stage.root);
  changes.removed = [...before.byNode.values()].filter((box) => !stage.byNode.has(box.node));
  return changes;
}

/** The boxes of a stage whose nodes are made from these, or that these are made from. */
export function relatives(nodes, from, stage) {
  const earlier = Math.min(from, stage.number), wanted = new Set(nodes.map((node) => ancestor(node, earlier)));
  wanted.delete(null);
  return [...stage.byNode.values()].filter((box) => wanted.has(ancestor(box.node, earlier)));
}

const PREFERRED = ["contraction", "reduction", "ordered", "barrier", "map", "control", "structure", "view", "kernel", "prepare"];

/** The box that stands for this one in another stage, or else for the nearest group around it. */
export function counterpart(box, stage) {
  if (!box.parent || box.stage === stage) return box.parent && box;
  const namesake = stage.byKey.get(box.key);
  if (namesake?.kind === box.kind && box.node === undefined && box.kind !== "operator") return namesake;
  const rank = (each) => (each.node === box.node ? -1 : PREFERRED.indexOf(each.kind) + (enclosing(each, "prepare") ? PREFERRED.length : 0));
  const [best] = relatives(nodesIn(box), box.stage.number, stage).sort((one, other) => rank(one) - rank(other));
  if (!best) return counterpart(box.parent, stage);
  if (enclosing(best, "kernel") && !enclosing(box, "kernel")) return enclosing(best, "kernel");
  return box.parent.kind === "operator" ? best : operatorOf(best);
}

export const operatorOf = (box) => (box.parent.kind === "operator" ? box.parent : box);

/** For a box that no kernel computes: the first later stage in which nothing is made from it, or only `prepare` has it. */
export function fate(box) {
  const nodes = nodesIn(box);
  for (let number = box.stage.number; nodes.length && number < data.stages.length; number++) {
    if (number > box.stage.number && !data.stages[number].summary) continue;
    const stage = stageAt(number), left = relatives(nodes, box.stage.number, stage);
    if (!left.length) return { stage, isPrepared: false };
    if (left.every((each) => each.kind === "prepare" || enclosing(each, "prepare"))) return { stage, isPrepared: true };
  }
}
