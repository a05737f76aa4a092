// The header's buttons, and the keyboard.

import { fit, move, zoom } from "./camera.js";
import { button, byId, element } from "./dom.js";
import { pick, stepThrough } from "./marks.js";
import { go, linkTo, openChild } from "./places.js";
import { nudge, play } from "./replay.js";
import { currentPage, markOf, selected, state } from "./state.js";

const keys = {
  "+": () => zoom(1.25), "=": () => zoom(1.25), "-": () => zoom(0.8), 0: () => fit(),
  ArrowLeft: () => move(60, 0), ArrowRight: () => move(-60, 0),
  ArrowUp: () => move(0, 60), ArrowDown: () => move(0, -60),
  n: () => stepThrough(1), b: () => stepThrough(-1), Enter: enter, " ": enter, Escape: goBack,
  "[": () => nudge(-1), "]": () => nudge(1), p: () => play(), t: switchTheme,
};

function enter() {
  const mark = document.activeElement;
  if (state.marks.has(mark) && mark !== markOf(selected())) pick(mark);
  else openChild(selected());
}

function goBack() {
  if (selected()) go({ step: "" });
  else if (state.place.at) go({ at: currentPage().parent });
}

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

function onKey(event) {
  const action = keys[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.closest("dialog, textarea, input:not([type=range])")) return;
  // These keys already mean something on a control, or in the panel.
  if (/^(Arrow|Enter| )/.test(event.key) && event.target.closest("input, button, a, summary, aside")) return;
  event.preventDefault();
  action();
}

export function addControls() {
  Object.entries(state.data.views).forEach(([view, name], number) => {
    keys[number + 1] = () => go({ view });
    const tab = button(name, keys[number + 1], { role: "tab", title: `Key ${number + 1}` });
    tab.dataset.view = view;
    byId("views").append(tab);
  });
  for (const [id, key] of Object.entries({ "zoom-in": "+", "zoom-out": "-", fit: 0, theme: "t", play: "p" })) {
    byId(id).addEventListener("click", keys[key]);
  }
  document.addEventListener("keydown", onKey);
}

export function showHeader() {
  const { pages } = state.data;
  const trail = [];
  for (let at = state.place.at; at !== null; at = pages[at].parent) {
    trail.unshift(element("a", { href: linkTo({ at, step: "" }) }, pages[at].title));
  }
  byId("trail").replaceChildren(...trail);
  for (const tab of byId("views").children) tab.ariaSelected = tab.dataset.view === state.place.view;
}
