// Panning and zooming, by mouse, wheel and fingers.

import { byId } from "./dom.js";

const [stage, sheet] = [byId("stage"), byId("sheet")];
const camera = { x: 0, y: 0, scale: 1, touched: false };
const pointers = new Map();
let dragged = false;

export const isUntouched = () => !camera.touched;

export function move(dx, dy) {
  Object.assign(camera, { x: camera.x + dx, y: camera.y + dy, touched: true });
  sheet.style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
}

export function zoom(factor, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  const change = Math.min(8, Math.max(0.02, camera.scale * factor)) / camera.scale;
  camera.scale *= change;
  move((x - camera.x) * (1 - change), (y - camera.y) * (1 - change));
}

export function fit(least = 0) {
  const [width, height] = [sheet.offsetWidth, sheet.offsetHeight];
  const scale = Math.max(least, Math.min(1.2, stage.clientWidth / width, stage.clientHeight / height));
  const margin = (room, size) => Math.max(0, room - size * scale) / 2;
  Object.assign(camera, { x: 0, y: 0, scale });
  move(margin(stage.clientWidth, width), margin(stage.clientHeight, height));
}

// A large picture starts at a size that can be read, with the mark that matters most in sight.
export function frame(mark) {
  fit(stage.clientWidth < 600 ? 0.7 : 0.55);
  if (mark) reveal(mark);
  camera.touched = false;
}

export function reveal(mark) {
  const [box, room] = [mark, stage].map((node) => node.getBoundingClientRect());
  const shift = (low, high) =>
    Math.max(0, room[low] + 8 - box[low]) || Math.min(0, room[high] - 8 - box[high]);
  const [dx, dy] = [shift("left", "right"), shift("top", "bottom")];
  if (dx || dy) move(dx, dy);
}

function zoomAt(factor, clientX, clientY) {
  const { left, top } = stage.getBoundingClientRect();
  zoom(factor, clientX - left, clientY - top);
}

function drag(event) {
  const last = pointers.get(event.pointerId);
  if (!last || !event.buttons) return;
  const gap = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  // Capturing the pointer swallows the click, so wait until it has clearly moved.
  dragged ||= pointers.size > 1 || gap(event, last) > 4;
  if (!dragged) return;
  stage.setPointerCapture(event.pointerId);
  const other = [...pointers.values()].find((each) => each !== last);
  if (other) zoomAt(gap(event, other) / (gap(last, other) || 1), other.clientX, other.clientY);
  else move(event.clientX - last.clientX, event.clientY - last.clientY);
  pointers.set(event.pointerId, event);
}

export function watchPointers(onBackground) {
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomAt(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), event.clientX, event.clientY);
  }, { passive: false });
  stage.addEventListener("pointerdown", (event) => {
    dragged &&= pointers.size > 0;
    pointers.set(event.pointerId, event);
  });
  stage.addEventListener("pointermove", drag);
  for (const kind of ["pointerup", "pointercancel"]) {
    addEventListener(kind, (event) => pointers.delete(event.pointerId));
  }
  stage.addEventListener("click", (event) => {
    if (!dragged && !event.target.closest(".mark")) onBackground();
  });
}
