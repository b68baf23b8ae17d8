// Holds the stage, the selection and the search, and connects the controls to them.

import { addressOf, readAddress } from "address.js";
import * as camera from "camera.js";
import { boxDetails, stageDetails, summaryOf, withCode } from "details.js";
import { byId, fill, html } from "dom.js";
import { boxAt, draw, highlight } from "drawing.js";
import * as folding from "folding.js";
import { showTab, toggleWidth } from "frame.js";
import { rectangleOf } from "geometry.js";
import { costText, counted, joined } from "kernels.js";
import { data, isProfiled, stageAt } from "model.js";
import { MOVES } from "moving.js";
import { showRanking } from "ranking.js";
import { find } from "search.js";
import { changesIn, counterpart } from "stages.js";

const canvas = byId("canvas"), search = byId("search"), nav = document.querySelector("nav");
let stage, selected, matches = [];
let picked; // what the user last chose, in any stage: going to another stage and back returns to it

/** Shows a stage with one of its boxes selected, or none. */
function show(next, box, { moves = true } = {}) {
  const isNewStage = next !== stage, from = selected && rectangleOf(selected, true);
  [stage, selected] = [next, box];
  if (isNewStage) {
    showStage();
    if (folding.isOverview) folding.foldToOverview(stage.root);
    if (box) folding.uncover(box);
    draw(stage.root);
    if (box && from && !folding.isOverview) camera.follow(from, rectangleOf(box, true));
    else fit();
  } else if (box && folding.uncover(box)) {
    draw(stage.root);
  }
  if (box && moves) camera.show(rectangleOf(box, true));
  highlight(selected, matches);
  fill(byId("details"), box ? boxDetails(box) : stageDetails(stage));
  byId("details").scrollTop = 0;
  for (const row of byId("ranking").querySelectorAll("a")) row.ariaCurrent = row.hash === addressOf(stage, box);
  showCount();
}

function showStage() {
  const { marked } = changesIn(stage), summary = stage.number ? summaryOf(stage) : counted(stage.nodes, "node");
  [...nav.children].forEach((link, number) => (link.ariaCurrent = number === stage.number));
  nav.children[stage.number].scrollIntoView({ block: "nearest" });
  fill(
    byId("stage"),
    html("div", {}, html("p", { title: stage.about }, html("b", {}, `${stage.name}: `), withCode(stage.about)), html("p", { class: "muted", title: summary }, summary)),
    marked.length && html("button", { onclick: () => stepThrough(marked, 1), title: "Go to the next box that this pass added or changed (N)" }, "Next change"),
  );
  if (!byId("ranking").hidden) showRanking(byId("ranking"), stage);
  matches = find(stage.root, search.value);
}

/** A step that is one of many, such as by an arrow key, `replaces` the last in the history. */
function go(next, box, { replaces = false, moves = true } = {}) {
  const address = addressOf(next, box);
  if (address !== location.hash) history[replaces && selected ? "replaceState" : "pushState"](null, "", address);
  show(next, box, { moves });
}

const select = (box, options) => go(stage, (picked = box), options);
const goToStage = (number) => go(stageAt(number), picked && counterpart(picked, stageAt(number)));

function followAddress() {
  const { number, key } = readAddress();
  show(stageAt(number), (picked = stageAt(number).byKey.get(key)));
}

function stepStage(step) {
  const hasChanges = (number) => number === 0 || data.stages[number].summary;
  let number = stage.number + step;
  while (data.stages[number] && !hasChanges(number)) number += step;
  if (data.stages[number]) goToStage(number);
}

function stepThrough(boxes, step) {
  const place = boxes.indexOf(selected);
  if (boxes.length) select(boxes.at(place < 0 ? Math.min(0, step) : (place + step) % boxes.length), { replaces: place >= 0 });
}

// Folding and the camera.

const fit = () => camera.fit(rectangleOf(stage.root));

function redraw() {
  draw(stage.root);
  highlight(selected, matches);
}

function toggle(box) {
  if (!box?.children.length) return;
  const from = rectangleOf(box, true);
  folding.setOpen(box, !box.isOpen);
  draw(stage.root);
  camera.follow(from, rectangleOf(box, true));
  select(box, { moves: false });
}

function overview() {
  folding.foldToOverview(stage.root);
  draw(stage.root);
  select(undefined);
  fit();
}

function unfold() {
  const anchor = selected ?? MOVES.ArrowDown(stage.root), from = anchor && rectangleOf(anchor, true);
  folding.unfoldAll(stage.root);
  redraw();
  if (anchor) camera.follow(from, rectangleOf(anchor, true));
}

// The mouse.

canvas.onclick = (event) => {
  if (camera.wasDragged || event.detail > 1) return;
  const box = boxAt(event.target);
  if (event.target.matches(".fold")) return toggle(box);
  if (box) showTab("details");
  select(box, { moves: false });
};
canvas.ondblclick = (event) => {
  if (event.target.matches(".head")) toggle(boxAt(event.target));
};

const COMMANDS = { "zoom-in": () => camera.zoom(1.25), "zoom-out": () => camera.zoom(0.8), fit, overview, unfold };
for (const [id, command] of Object.entries(COMMANDS)) byId(id).onclick = command;
byId("show-details").onclick = () => showTab("details");
byId("show-kernels").onclick = () => {
  showRanking(byId("ranking"), stage);
  showTab("kernels");
};

// The keyboard.

function showCount() {
  const place = matches.indexOf(selected), count = matches.length.toLocaleString("en");
  byId("matches").textContent = !search.value.trim() ? "" : place < 0 ? `${count} found` : `${place + 1} of ${count}`;
}

search.oninput = () => {
  matches = find(stage.root, search.value);
  highlight(selected, matches);
  showCount();
};
search.onkeydown = (event) => {
  event.stopPropagation();
  if (event.key === "Enter") stepThrough(matches, event.shiftKey ? -1 : 1);
  if (event.key === "Escape") canvas.focus();
};

const KEYS = {
  "/": () => search.select(),
  "[": () => stepStage(-1),
  "]": () => stepStage(1),
  "+": COMMANDS["zoom-in"],
  "=": COMMANDS["zoom-in"],
  "-": COMMANDS["zoom-out"],
  "?": () => byId("legend").togglePopover(),
  f: fit,
  o: overview,
  u: unfold,
  w: toggleWidth,
  n: (event) => stepThrough(changesIn(stage).marked, event.shiftKey ? -1 : 1),
};

function move(key) {
  const next = selected ? MOVES[key](selected) : MOVES.ArrowDown(stage.root);
  if (next) select(next, { replaces: true });
  canvas.focus();
}

function actionFor({ key, target }) {
  if (key in MOVES) return !target.closest("#details, #ranking") && (() => move(key)); // there they scroll
  if (key === "Enter" || key === " ") return (target === canvas || target === document.body) && (() => toggle(selected));
  if (key === "Escape") return !byId("legend").matches(":popover-open") && (() => select(selected?.parent.parent && selected.parent));
  return KEYS[key.toLowerCase()];
}

document.onkeydown = (event) => {
  // Many keyboards make [ and ] with AltGr, which may arrive as Ctrl and Alt.
  const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(event.key);
  const action = !isShortcut && !event.metaKey && actionFor(event);
  if (action) {
    event.preventDefault();
    action(event);
  }
};

// The start.

document.title = document.querySelector("h1").textContent = data.title;
const time = isProfiled && costText(data.kernels, "time");
byId("totals").textContent = `${joined(counted(data.kernels.length, "kernel"), costText(data.kernels, "flops"), costText(data.kernels, "bytes"), time)} ${data.where}`;
fill(nav, data.stages.map((each, number) => {
  const isChanged = !number || each.summary, onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    goToStage(number);
  };
  return html("a", { href: addressOf(each), class: isChanged ? "" : "unchanged", title: each.about, onclick }, html("span", {}, each.name), html("small", {}, isChanged ? each.nodes.toLocaleString("en") : "–"));
}));
addEventListener("hashchange", followAddress);
followAddress();
