// The stage and the selection live in the URL's fragment, so that links, reloading and Back work.

import { html } from "dom.js";
import { data } from "model.js";

export function addressOf(stage, box) {
  const key = box && encodeURIComponent(box.key).replaceAll("%2F", "/");
  return `#stage=${encodeURIComponent(stage.name)}${key ? `&box=${key}` : ""}`;
}

export function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1)), numberOf = (name) => data.stages.findIndex((stage) => stage.name === name);
  const number = numberOf(fields.get("stage"));
  return { number: number < 0 ? numberOf(data.first) : number, key: fields.get("box") };
}

export const linkTo = (box, ...text) => html("a", { href: addressOf(box.stage, box) }, text);
