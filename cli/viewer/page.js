"use strict";
// Only open groups have elements, so a large model costs what is seen of it.
const data = JSON.parse(document.getElementById("data").textContent);
const [nav, main, aside, search, status] = ["nav", "main", "aside", "#search", "#matches"].map((each) => document.querySelector(each));
const OUTSIDE = -1, GAP = 22;
let root, selected, matches = [], matching = new Set();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), className && { className });
  made.append(...children);
  return made;
}

function* walk(box) {
  yield box;
  for (const child of box.children ?? []) {
    child.parent = box;
    yield* walk(child);
  }
}

function* ancestors(box) {
  while ((box = box.parent)) yield box;
}

// Drawing.

const resizing = new ResizeObserver((entries) => entries.forEach((entry) => entry.target.drawEdges()));

function contents(box) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const grid = element("div", "grid", svg);
  const put = (made, area) => {
    made.style.gridArea = area;
    return grid.appendChild(made);
  };
  box.children.forEach((child, n) => put(render(child), `${box.cells[n][0] + 1} / ${box.cells[n][1] + 1}`));
  const rows = Math.max(...box.cells.map(([row]) => row)) + 1;
  const lanes = new Map([...new Set(box.lanes)].filter((lane) => lane !== null).map((lane) => [lane, put(element("div", "lane"), `1 / ${lane + 1} / span ${rows}`)]));
  grid.drawEdges = () => {
    const children = box.children.map((child) => child.element);
    const middle = (made) => made.offsetLeft + made.offsetWidth / 2, tops = [];
    children.forEach((child, n) => (tops[box.cells[n][0]] = child.offsetTop));
    tops[rows] = grid.offsetHeight;
    const bend = (from, to) => `c0 ${GAP * 0.7} ${to - from} ${GAP * 0.1} ${to - from} ${GAP}`;
    const paths = box.edges.map(([source, target], n) => {
      const [start, end] = [source, target].map((each) => (each === OUTSIDE ? grid.offsetWidth / 2 : middle(children[each])));
      const first = source === OUTSIDE ? -1 : box.cells[source][0], last = target === OUTSIDE ? rows : box.cells[target][0];
      const y = source === OUTSIDE ? 0 : children[source].offsetTop + children[source].offsetHeight;
      const x = box.lanes[n] === null ? start : middle(lanes.get(box.lanes[n]));
      const detour = box.lanes[n] === null ? "" : `${bend(start, x)}V${tops[last] - GAP}`;
      return `M${start} ${y}V${tops[first + 1] - GAP}${detour}${bend(x, end)}l-3 -6m6 0l-3 6`;
    });
    svg.replaceChildren(document.createElementNS(svg.namespaceURI, "path"));
    svg.firstChild.setAttribute("d", paths.join(""));
  };
  resizing.observe(grid);
  return grid;
}

function render(box) {
  const label = element("button", "label", element("span", "title", box.title), element("span", "subtitle", box.subtitle));
  const head = element("div", "head", label), made = (box.element = element("div", `box ${box.kind}`, head));
  made.style.background = data.fills[box.kind] ?? "";
  made.classList.toggle("selected", box === selected);
  made.classList.toggle("match", box.open ? matches.includes(box) : matching.has(box));
  label.onclick = () => select(box);
  if (box.children) {
    const fold = element("button", "fold", box.open ? "▾" : "▸");
    Object.assign(fold, { ariaExpanded: box.open, ariaLabel: box.open ? "Fold" : "Unfold" });
    fold.onclick = label.ondblclick = () => toggle(box);
    head.prepend(fold);
    if (box.open) made.append(contents(box));
  }
  return made;
}

function toggle(box) {
  const old = box.element;
  box.open = !box.open;
  old.replaceWith(render(box));
  box.element.style.gridArea = old.style.gridArea;
  box.element.querySelector(".fold").focus();
  for (const each of ancestors(box)) (each.element ?? main).querySelector(".grid").drawEdges();
}

function redraw() {
  resizing.disconnect();
  main.replaceChildren(root.children ? contents(root) : "The graph is empty.");
}

// The panel of details.

function excerpt(origin) {
  const lines = origin.lines.map((text, n) => {
    const line = `${String(origin.first + n).padStart(4)}  ${text.trimEnd()}`;
    return [origin.first + n === origin.line ? element("mark", "", line) : line, "\n"];
  });
  return element("pre", "excerpt", ...lines.flat());
}

function kernelsOf(box) {
  const fused = [box, ...ancestors(box)].find((each) => "fused" in each)?.fused;
  const origins = new Set([...walk(box)].map((each) => each.origin));
  return data.kernels.filter((kernel) => (fused === undefined ? kernel.origins.some((each) => origins.has(each)) : kernel.fused === fused));
}

function select(box) {
  selected?.element?.classList.remove("selected");
  (selected = box).element.classList.add("selected");
  const parts = [element("h2", "", box.title), element("pre", "wrapped", box.text ?? box.subtitle)];
  for (const why of new Set(box.why)) parts.push(element("p", "why", `Its result is stored, because ${why}.`));
  const origin = box.kind !== "cell" && data.origins[[...walk(box)].find((each) => "origin" in each)?.origin];
  if (origin?.place || origin?.operator) {
    parts.push(element("h2", "", `${origin.operator}${origin.scope && ` in ${origin.scope}`}${origin.place && `, ${origin.place}`}`));
    if (origin.lines.length) parts.push(excerpt(origin));
  }
  const kernels = kernelsOf(box);
  for (const kernel of kernels) {
    const details = element("details", "", element("summary", "", element("b", "", kernel.name)), element("pre", "kernel", kernel.source));
    details.open = kernels.length <= 2;
    parts.push(element("p", "", details));
  }
  aside.replaceChildren(...parts);
}

// Search and stages.

function find() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const text = (box) => {
    const origin = data.origins[box.origin], kernels = data.kernels.filter((kernel) => kernel.fused === box.fused);
    return [box.title, box.subtitle, origin?.operator, origin?.scope, origin?.place, ...kernels.map((each) => each.name)].join(" ").toLowerCase();
  };
  const fits = (box) => words.length && box !== root && words.every((word) => text(box).includes(word));
  const outermost = (box) => (fits(box) ? [box] : (box.children ?? []).flatMap(outermost));
  matches = outermost(root);
  matching = new Set(matches.flatMap((box) => [box, ...ancestors(box)]));
  status.textContent = words.length ? `${matches.length} found` : "";
  redraw();
}

function goToMatch(step) {
  if (!matches.length) return;
  const number = (Math.max(matches.indexOf(selected), Math.min(0, -step)) + step + matches.length) % matches.length;
  for (const each of ancestors(matches[number])) each.open = true;
  redraw();
  select(matches[number]);
  selected.element.firstChild.scrollIntoView({ block: "center", inline: "center" });
  status.textContent = `${number + 1} of ${matches.length}`;
}

function showStage(number) {
  root = data.stages.findLast((stage, n) => n <= number && stage.root).root;
  Array.from(walk(root)); // which gives each box its parent
  [...nav.children].forEach((button, n) => (button.ariaCurrent = n === number));
  selected = undefined;
  aside.replaceChildren(element("p", "", "Click a box for its IR, your source line and its kernel. Enter steps through what a search finds."));
  find();
}

function unfoldAll(open) {
  for (const box of walk(root)) box.open = open && "children" in box;
  redraw();
}

document.title = document.querySelector("h1").textContent = data.title;
data.stages.forEach((stage, number) => {
  const button = element("button", stage.root ? "" : "unchanged", element("span", "", stage.name), element("span", "", stage.root ? stage.nodes : "same"));
  nav.appendChild(button).onclick = () => showStage(number);
});
search.oninput = find;
search.onkeydown = (event) => event.key === "Enter" && goToMatch(event.shiftKey ? -1 : 1);
document.getElementById("unfold").onclick = () => unfoldAll(true);
document.getElementById("fold").onclick = () => unfoldAll(false);
showStage(data.stages.findIndex((stage) => stage.name === data.first));
