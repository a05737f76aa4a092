// Keeps the picture, the panel and the scrubber in step with the address bar and the data.

import { frame, isUntouched, reveal, watchPointers } from "./camera.js";
import { addControls, showHeader } from "./controls.js";
import { byId } from "./dom.js";
import { draw, highlight, paint } from "./marks.js";
import { showPanel } from "./panel.js";
import { go, placeInAddress } from "./places.js";
import { play, setMoments } from "./replay.js";
import { currentPage, entriesOfPage, markOf, selected, setData, state } from "./state.js";

export const sameScene = (a, b) => a.at === b.at && a.view === b.view;

// `sceneAt(place)` gives a page's picture in one view, and may bring newer data with it.
export function startViewer(sceneAt) {
  setData(JSON.parse(byId("data").textContent));
  addControls();
  watchPointers(() => go({ step: "" }));
  addEventListener("hashchange", () => follow(sceneAt));
  addEventListener("scrubbed", onScrub);
  new ResizeObserver(() => isUntouched() && frame(chiefMark())).observe(byId("stage"));
  return follow(sceneAt);
}

async function follow(sceneAt) {
  const place = placeInAddress();
  if (!sameScene(place, state.place)) {
    const scene = await sceneAt(place);
    if (!scene || !sameScene(place, placeInAddress())) return;
    if (place.at !== state.place.at) {
      play(false);
      state.time = Infinity;
    }
    state.place = placeInAddress();
    showHeader();
    redraw(scene);
    frame(chiefMark());
    return;
  }
  state.place = place;
  highlight();
  showPanel();
  if (markOf(selected())) reveal(markOf(selected()));
}

export function redraw(scene) {
  draw(scene);
  setMoments();
  highlight();
  paint();
  showPanel();
  if (isUntouched()) frame(chiefMark());
}

// What is selected, or else what went wrong, waits or works, or else the first step.
function chiefMark() {
  const trouble = currentPage()?.summary?.trouble?.map((id) => state.entries.get(id)) ?? [];
  const busy = state.data.entries.find((entry) => entry.tone === "live");
  return [selected(), ...trouble, busy, entriesOfPage().find((entry) => entry.ran)].map(markOf).find(Boolean);
}

function onScrub() {
  const attempts = state.marks.get(markOf(selected()))?.filter(({ name }) => name === selected().name);
  const then = attempts?.findLast((entry) => entry.start <= state.time) ?? attempts?.[0];
  paint();
  if (then && then !== selected()) go({ step: then.id });
  else showPanel();
}
