// The kernels, ranked by a cost.

import { addressOf } from "address.js";
import { fill, html } from "dom.js";
import { costText, joined, timeText, total } from "kernels.js";
import { ancestor, data, isProfiled, originOf } from "model.js";
import { operatorOf } from "stages.js";

const ORDERS = { ...(isProfiled && { time: "Time" }), flops: "FLOPs", bytes: "Bytes", schedule: "Order" };
let [order] = Object.keys(ORDERS);

/** A kernel's box, or before fusion that of its heaviest operator. */
export function boxFor(kernel, stage) {
  const box = stage.byNode.get(ancestor(kernel.node, stage.number));
  return box && operatorOf(box);
}

export function rankedRows(stage, by, count = Infinity) {
  const cost = by === "schedule" ? Object.keys(ORDERS)[0] : by, amount = (kernel) => Number(total([kernel], cost)) || 0;
  const kernels = by === "schedule" ? data.kernels : data.kernels.toSorted((one, other) => amount(other) - amount(one));
  const most = kernels.reduce((largest, kernel) => Math.max(largest, amount(kernel)), 1);
  return kernels.slice(0, count).map((kernel) => {
    const { scope, place } = originOf(kernel.node), [first, second] = cost === "bytes" ? ["bytes", "flops"] : ["flops", "bytes"];
    return html(
      "a",
      { class: "rank", href: addressOf(stage, boxFor(kernel, stage)), style: `--share: ${(100 * amount(kernel)) / most}%`, title: kernel.name },
      html("code", {}, kernel.name),
      html("b", {}, cost === "time" ? timeText([kernel]) : costText([kernel], first)),
      html("small", {}, joined(scope, place)),
      html("small", {}, joined(cost === "time" && costText([kernel], first), costText([kernel], second))),
    );
  });
}

export function showRanking(panel, stage) {
  const rows = html("div", {}), buttons = Object.entries(ORDERS).map(([name, title]) => html("button", { value: name, onclick: () => sort(name) }, title));
  function sort(name) {
    order = name;
    for (const button of buttons) button.ariaPressed = button.value === order;
    fill(rows, rankedRows(stage, order));
  }
  sort(order);
  fill(panel, html("p", {}, "Sort by ", buttons.map((button) => [button, " "])), rows);
}
