// The picture, and the marks in it that stand for entries.

import { reveal } from "./camera.js";
import { byId } from "./dom.js";
import { go, openChild } from "./places.js";
import { entriesOfPage, markOf, selected, state } from "./state.js";

let edges = [];

export function draw(scene) {
  const picture = byId("sheet");
  const hadFocus = picture.contains(document.activeElement);
  picture.replaceChildren(new DOMParser().parseFromString(scene.svg, "image/svg+xml").documentElement);
  picture.dataset.view = state.place.view;
  [state.marks, edges] = [new Map(), scene.edges];
  for (const [id, shown] of Object.entries(scene.marks)) {
    addMark(id, shown.map((entry) => state.entries.get(entry)));
  }
  for (const [id, worker] of Object.entries(scene.workers)) {
    addMark(id, entriesOfPage().filter((entry) => entry.ran && entry.worker === worker));
  }
  if (hadFocus) highlight()?.focus({ preventScroll: true });
}

function addMark(id, shown) {
  if (!shown.length) return;
  const mark = byId(id);
  const { name, status } = shown.at(-1);
  state.marks.set(mark, shown);
  mark.classList.add("mark");
  mark.setAttribute("role", "button");
  mark.setAttribute("aria-label", mark.matches(".tool") ? `a tool of ${name}` : `${name}, ${status}`);
  mark.addEventListener("click", () => pick(mark));
  mark.addEventListener("dblclick", () => openChild(shown.at(-1)));
  mark.addEventListener("focus", () => mark.matches(":focus-visible") && reveal(mark));
}

export function pick(mark) {
  const shown = state.marks.get(mark);
  go({ step: (shown.findLast((entry) => entry.start <= state.time) ?? shown[0]).id });
}

// Tab stops at one mark alone, so that the next press reaches the panel. Returns that mark.
export function highlight() {
  const chosen = markOf(selected());
  const stop = chosen ?? state.marks.keys().next().value;
  for (const mark of state.marks.keys()) {
    mark.classList.toggle("selected", mark === chosen);
    mark.setAttribute("tabindex", mark === stop ? 0 : -1);
  }
  return stop;
}

export function stepThrough(offset) {
  const marks = [...state.marks.keys()].filter((mark) => !mark.matches(".tool"));
  marks.sort((a, b) => a.id.slice(1) - b.id.slice(1));
  const at = marks.indexOf(markOf(selected()));
  const mark = marks.at(at < 0 ? Math.min(offset, 0) : (at + offset) % marks.length);
  mark?.focus({ preventScroll: true });
  if (mark) pick(mark);
}

// While scrubbing, each mark has the colour that it had at that time.
export function paint() {
  const past = state.time < Infinity;
  for (const [mark, shown] of state.marks) {
    const begun = shown.filter((entry) => entry.start <= state.time);
    const running = begun.some((entry) => entry.end > state.time || entry.status === "running");
    mark.classList.toggle("waiting", past && !begun.length);
    if (past && running) mark.dataset.tone = "live";
    else if (past && begun.length && begun.length < shown.length) mark.dataset.tone = begun.at(-1).tone;
    else delete mark.dataset.tone;
  }
  edges.forEach((ends, number) => {
    const waiting = ends.some((id) => byId(id).classList.contains("waiting"));
    byId(`e${number}`)?.classList.toggle("waiting", waiting);
  });
}
