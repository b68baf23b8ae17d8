// The panel for the selected box, or with none for the stage.

import { addressOf, linkTo } from "address.js";
import { html } from "dom.js";
import { costsText, counted, joined, kernelsOf } from "kernels.js";
import { ancestor, around, data, isProfiled, neighbours, nodesIn, originOf, walk } from "model.js";
import { boxFor, rankedRows } from "ranking.js";
import { changesIn, fate, operatorOf } from "stages.js";

const MOST = 12; // items of a list, before a button for the rest
const KINDS = { cell: "Cell", range: "Part of a sequence", operator: "Operator", kernel: "Kernel", prepare: "Work on weights", control: "Control flow", arm: "Arm of a branch", port: "Value", test: "Test" };

const section = (title, ...parts) => parts.flat().some(Boolean) && [html("h3", {}, title), parts];
const muted = (...text) => html("span", { class: "muted" }, text);
export const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? html("code", {}, part) : part));

function list(items, show) {
  if (!items.length) return false;
  const rows = (some) => some.map((item) => html("li", {}, show(item))), rest = items.slice(MOST);
  const more = html("li", {}, html("button", { onclick: () => more.replaceWith(...rows(rest)) }, `${rest.length.toLocaleString("en")} more`));
  return html("ul", {}, rows(items.slice(0, MOST)), rest.length && more);
}

const named = (box) => [linkTo(box, box.title), " ", muted(joined(box.kind !== "cell" && box.scope, box.subtitle))];

export function stageDetails(stage) {
  const { marked, removed } = changesIn(stage), marks = (mark) => marked.filter((box) => box.mark === mark);
  const lists = Object.entries({ Added: marks("added"), Changed: marks("changed"), Removed: removed });
  return [
    html("h2", {}, stage.name),
    html("p", {}, withCode(stage.about)),
    html("p", {}, muted(`${counted(stage.nodes, "node")}. ${stage.number ? summaryOf(stage) : ""}`)),
    html("p", {}, muted("Click a box for its IR, your line, its kernels, and why they end where they do. Double-click to unfold it.")),
    stage.number === data.stages.length - 1 && section(isProfiled ? "Slowest kernels" : "Kernels with the most FLOPs", rankedRows(stage, isProfiled ? "time" : "flops", 10)),
    lists.map(([title, boxes]) => section(`${title} (${boxes.length.toLocaleString("en")})`, list(boxes, named))),
  ];
}

export const summaryOf = (stage) => (stage.summary ? `Here it ${stage.summary}.` : "Here it changes nothing.");

export function boxDetails(box) {
  const kernels = kernelsOf(box), isGroup = ["cell", "range", "arm", "prepare"].includes(box.kind);
  const origin = !isGroup && originOf(nodesIn(box)[0]), weights = [...new Set([...walk(box)].flatMap((each) => each.weights))];
  const statements = box.kind === "operator" ? box.children.map((child) => child.statement).filter(Boolean).join("\n") : box.statement;
  return [
    html("p", {}, [...around(box)].reverse().map((each) => [linkTo(each, each.title), muted(" › ")])),
    html("h2", {}, box.title),
    html("p", {}, muted(joined(KINDS[box.kind] ?? "Primitive", box.kind !== "cell" && box.scope, box.subtitle))),
    origin?.place && section("Source", html("p", {}, joined(origin.operator, origin.place)), excerpt(origin)),
    section("Fusion", box.kind !== "prepare" && fusion(box, kernels, isGroup || box.kind === "control")),
    section(counted(kernels.length, "kernel"), kernels.length > 1 && html("p", {}, muted(costsText(kernels))), list(kernels, (kernel) => kernelDetails(kernel, box, kernels.length === 1))),
    section("IR", statements && html("pre", { class: "statement" }, statements)),
    section("IR before this pass", box.before && html("pre", { class: "statement" }, box.before)),
    section("Parameters", list(weights, (weight) => html("code", {}, weight))),
    section("Reads from", list([...neighbours(box, "incoming").boxes], named)),
    section("Read by", list([...neighbours(box, "outgoing").boxes], named)),
  ];
}

function excerpt({ lines, line }) {
  const numbers = Object.keys(lines).map(Number).filter((number) => Math.abs(number - line) <= 2);
  const indent = Math.min(...numbers.filter((number) => lines[number]).map((number) => lines[number].search(/\S/)));
  const row = (number) => [muted(`${String(number).padStart(String(line + 2).length)}  `), coloured(lines[number].slice(indent))];
  return numbers.length && html("pre", { class: "excerpt" }, numbers.map((number) => [number === line ? html("mark", {}, row(number)) : row(number), "\n"]));
}

/** What shares a kernel with a box, and why each value that enters or leaves its kernels is stored. */
function fusion(box, kernels, isGroup) {
  const { stage } = box, own = new Set(nodesIn(box)), fused = new Set(kernels.map((kernel) => kernel.node));
  const isOwn = (node) => own.has(ancestor(node, stage.number)), boxOf = (node) => stage.byNode.get(ancestor(node, stage.number));
  const link = (node, text) => (boxOf(node) ? linkTo(operatorOf(boxOf(node)), text) : text);
  const reason = (...parts) => html("p", { class: "reason" }, parts);
  const refusal = ({ producer, readers, mentions, why }) => reason(link(producer, mentions[0]), " is not fused into ", link(readers[0], mentions[1]), ", ", html("b", {}, `because ${why}`), ".");
  const copies = data.copies.filter((copy) => fused.has(copy.node) || ancestor(copy.node, stage.number) === box.node).map((copy) => reason(copy.text));
  if (!kernels.length) return [...copies, withoutKernel(box)];
  if (isGroup) return list(copies, (each) => each);
  const partners = new Set(kernels.flatMap((kernel) => kernel.members).filter((node) => !isOwn(node)).map(boxOf).filter(Boolean).map(operatorOf));
  const refusals = [...data.refusals.filter((each) => fused.has(each.from)), ...data.refusals.filter((each) => !fused.has(each.from) && each.to.some((node) => fused.has(node)))];
  return [
    partners.size && reason("Fused with ", [...partners].map((each, n) => [n && ", ", linkTo(each, each.title), each.scope && muted(` in ${each.scope}`)]), "."),
    list([...refusals.map(refusal), ...copies], (each) => each),
  ];
}

function withoutKernel(box) {
  const end = fate(box);
  if (!end) return false;
  if (end.isPrepared) return html("p", {}, "It depends on weights alone, so it runs only when they change, in no kernel.");
  return html("p", {}, "No kernel computes it. The pass ", html("a", { href: addressOf(end.stage) }, end.stage.name), " removes it.");
}

function kernelDetails(kernel, box, isOpen) {
  const launches = kernel.launches > 1 && `${kernel.launches} launches`, target = boxFor(kernel, box.stage);
  const made = html("details", { class: "kernel-source" }, html("summary", {}, html("code", {}, kernel.name), html("small", {}, joined(costsText([kernel]), launches))));
  const show = () => {
    const link = target && target !== box && html("p", {}, linkTo(target, "Show in the graph"));
    if (made.children.length === 1) made.append(link || "", html("pre", { class: "source" }, coloured(data.sources[kernel.source])));
  };
  if (isOpen) show();
  return Object.assign(made, { open: isOpen, ontoggle: show });
}

function coloured(python) {
  const parts = python.split(/\b(def|class|for|in|while|if|elif|else|return|and|or|not|\d[\d.]*(?:e[-+]?\d+)?)\b/);
  return parts.map((part, n) => (n % 2 ? html("span", { class: /^\d/.test(part) ? "number" : "keyword" }, part) : part));
}
