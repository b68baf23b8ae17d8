// The data that `Page` wrote, and each stage as a tree of boxes. A node is a number, as in `lineage.py`.

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

export const data = await unpack(document.getElementById("data").textContent);
export const isProfiled = data.kernels.some((kernel) => "time" in kernel);

const origins = data.origins.map(([operator, scope, place, file, line]) => ({ operator, scope, place, line, lines: data.files[file] ?? {} }));
export const originOf = (node) => origins[data.nodes.origins[node]];

/** What a node was made from, in an earlier stage. That is null if it has no such ancestor. */
export function ancestor(node, stage) {
  while (node !== null && data.nodes.births[node] > stage) node = data.nodes.parents[node];
  return node;
}

export const isEnd = (box) => box.kind === "inlet" || box.kind === "outlet";

export function* walk(box) {
  yield box;
  for (const child of box.children) if (!isEnd(child)) yield* walk(child);
}

/** From the parent outwards, without the root. */
export function* around(box) {
  while ((box = box.parent)?.parent) yield box;
}

export const enclosing = (box, kind) => [...around(box)].find((each) => each.kind === kind);
export const nodesIn = (box) => [...walk(box)].filter((each) => each.node !== undefined).map((each) => each.node);

export function append(lists, key, item) {
  if (!lists.has(key)) lists.set(key, []);
  lists.get(key).push(item);
}

const kernelsByNode = Map.groupBy(data.kernels, (kernel) => kernel.node);
const stages = [];

/** A stage's boxes are made when it is first needed. Each has a `key`, which names it in the URL. */
export function stageAt(number) {
  if (stages[number]) return stages[number];
  const stage = { ...data.stages[number], number, byKey: new Map(), byNode: new Map() }, namesakes = new Map();

  function make(record, parent, index) {
    const [kind, title, subtitle, scope, named, weights, inside] = data.boxes[record];
    const [node, statement] = named ?? [], [layout, ...children] = inside ?? [];
    const box = { stage, parent, index, kind, title, subtitle, scope, node, statement, weights, incoming: [], outgoing: [] };
    if (parent && !isEnd(box)) {
      const own = kind === "kernel" ? kernelsByNode.get(node)?.[0].name : kind === "cell" ? scope : undefined;
      const name = own ?? [parent.kind === "cell" || parent.kind === "range" ? scope : parent.key, title].filter(Boolean).join("/");
      append(namesakes, name, box);
      box.key = namesakes.get(name).length > 1 ? `${name}~${namesakes.get(name).length}` : name;
      stage.byKey.set(box.key, box);
      if (node !== undefined && !stage.byNode.has(node)) stage.byNode.set(node, box);
    }
    box.children = children.map((child, place) => make(child, box, place));
    const [rows, wires, spans, tracks] = data.layouts[layout] ?? [2, [], [], []];
    box.wires = wires.map(([source, targets, isBack]) => ({ source: box.children[source], targets: targets.map((each) => box.children[each]), isBack }));
    for (const wire of box.wires) {
      wire.source.outgoing.push(wire);
      for (const target of wire.targets) target.incoming.push(wire);
    }
    box.children.forEach((child, place) => (child.row = spans[place][0]));
    return Object.assign(box, { rows, spans, tracks });
  }

  stage.root = make(stage.root);
  return (stages[number] = stage);
}

/** The boxes on one side of a box, and the wires to them, followed out of the groups around it. */
export function neighbours(box, side, found = { boxes: new Set(), wires: new Set() }, wires = box[side]) {
  for (const wire of wires) {
    found.wires.add(wire);
    for (const other of side === "incoming" ? [wire.source] : wire.targets) {
      if (isEnd(other)) {
        const ends = other.parent.children.filter((each) => each.kind === other.kind);
        neighbours(other.parent, side, found, [other.parent[side][ends.indexOf(other)]]);
      } else {
        found.boxes.add(other);
      }
    }
  }
  return found;
}
