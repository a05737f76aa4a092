// The scrubber. It moves from one start or end to the next, so even the shortest step is seen.

import { byId, dollars, duration } from "./dom.js";
import { currentPage, entriesOfPage, state } from "./state.js";

const REPLAY_MS = 6000;

const scrubber = byId("scrubber");
let moments = [0];
let player = null;

// Fit the scrubber to the page, which may be a child run, or have grown.
export function setMoments() {
  const ran = entriesOfPage().filter((entry) => entry.ran);
  const times = [currentPage().summary?.start ?? 0, ...ran.flatMap((entry) => [entry.start, entry.end])];
  moments = [...new Set(times)].sort((a, b) => a - b);
  scrubber.max = moments.length - 1;
  scrubber.value = moments.findLastIndex((moment) => moment <= state.time);
  byId("replay").hidden = moments.length < 2;
  showClock();
}

function showClock() {
  const ended = entriesOfPage().filter((entry) => entry.end <= state.time);
  const spent = dollars(ended.reduce((sum, entry) => sum + entry.cost, 0));
  const [now, whole] = [moments[scrubber.value], moments.at(-1)].map((at) => duration(at - moments[0]));
  const going = state.time === Infinity && currentPage().summary?.status === "running";
  byId("clock").value = `${going ? "now" : `${now} of ${whole}`} · ${spent}`;
  scrubber.ariaValueText = byId("clock").value;
}

export function nudge(offset) {
  scrubber.value = Number(scrubber.value) + offset;
  state.time = scrubber.value === scrubber.max ? Infinity : moments[scrubber.value];
  showClock();
  dispatchEvent(new Event("scrubbed"));
}

export function play(start = !player) {
  clearInterval(player);
  player = null;
  byId("play").textContent = start ? "Pause" : "Play";
  if (!start) return;
  if (scrubber.value === scrubber.max) nudge(-moments.length);
  const pause = Math.min(500, Math.max(40, REPLAY_MS / moments.length));
  player = setInterval(() => {
    nudge(Math.max(1, Math.round((moments.length * pause) / REPLAY_MS)));
    if (scrubber.value === scrubber.max) play(false);
  }, pause);
}

scrubber.addEventListener("input", () => {
  play(false);
  nudge(0);
});
