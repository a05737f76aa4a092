// The page, view and step live in the address bar, so that each has a link, and Back works.

import { state } from "./state.js";

export function placeInAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const { pages, views, view } = state.data;
  return {
    at: Object.hasOwn(pages, given.get("at")) ? given.get("at") : "",
    view: Object.hasOwn(views, given.get("view")) ? given.get("view") : view,
    step: given.get("step") ?? "",
  };
}

export function linkTo(changes) {
  const place = Object.entries({ ...state.place, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(place)}`;
}

// Picking a step adds nothing to the history, so Back leaves a child run in one press.
export function go(changes) {
  const moved = ["at", "view"].some((part) => part in changes && changes[part] !== state.place[part]);
  history[moved ? "pushState" : "replaceState"](null, "", linkTo(changes));
  dispatchEvent(new Event("hashchange"));
}

export function openChild(entry) {
  if (entry && Object.hasOwn(state.data.pages, entry.id)) go({ at: entry.id, step: "" });
}
