// The theme, and the width and the tabs of the panel.

import { byId } from "dom.js";

const root = document.documentElement, divider = byId("divider"), NARROWEST = 260, STEP = 40;

const isDark = () => (root.style.colorScheme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";

function setTheme(theme) {
  root.style.colorScheme = theme;
  byId("theme").textContent = isDark() ? "Light" : "Dark";
}

// The history's entry keeps the theme through a reload. Storage is not open to every page that is a file.
setTheme(history.state?.theme ?? "");
byId("theme").onclick = () => setTheme(isDark() ? "light" : "dark");
addEventListener("beforeunload", () => history.replaceState({ theme: root.style.colorScheme }, ""));

const panelWidth = () => document.querySelector("aside").offsetWidth;
const isWide = () => document.body.classList.contains("wide");

/** A panel that takes over half of the window also takes the room of the stages. Without a width, it gets its usual one. */
function setWidth(width) {
  root.style.setProperty("--panel", width === undefined ? "" : `${Math.max(NARROWEST, width)}px`);
  document.body.classList.toggle("wide", width > innerWidth / 2);
  byId("widen").textContent = isWide() ? "Narrow" : "Widen";
  divider.ariaValueNow = Math.round((100 * panelWidth()) / innerWidth);
}

export const toggleWidth = () => setWidth(isWide() ? undefined : Math.max(0.55 * innerWidth, Math.min(0.72 * innerWidth, 900)));

setWidth();
byId("widen").onclick = divider.ondblclick = toggleWidth;
divider.onpointerdown = (event) => {
  event.preventDefault();
  divider.setPointerCapture(event.pointerId);
};
divider.onpointermove = (event) => {
  if (divider.hasPointerCapture(event.pointerId)) setWidth(innerWidth - event.clientX - 2);
};
divider.onkeydown = (event) => {
  const step = { ArrowLeft: STEP, ArrowRight: -STEP }[event.key];
  if (step) {
    setWidth(panelWidth() + step);
    event.stopPropagation();
  }
};

export function showTab(name) {
  for (const [tab, panel] of [["details", "details"], ["kernels", "ranking"]]) {
    byId(`show-${tab}`).ariaPressed = tab === name;
    byId(panel).hidden = tab !== name;
  }
}
