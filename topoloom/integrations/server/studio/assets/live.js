// A run's page in the studio: the viewer, kept up to date. It asks again and again, since a browser
// allows only six open streams to one server.

import { byId, duration, element } from "../../../../viz/viewer/assets/dom.js";
import { slots } from "../../../../viz/viewer/assets/panel.js";
import { placeInAddress } from "../../../../viz/viewer/assets/places.js";
import { setData, state } from "../../../../viz/viewer/assets/state.js";
import { textBlock } from "../../../../viz/viewer/assets/texts.js";
import { redraw, sameScene, startViewer } from "../../../../viz/viewer/assets/viewer.js";
import { actionsFor, replyForm } from "./forms.js";
import { request } from "./requests.js";

const [RUNNING_MS, STOPPED_MS] = [400, 2000];
const MAX_WORKING = 5;

let news = { version: "", elapsed: 0, drafts: {} };
let asking = 0;
let timer = null;
let progress = { entry: null, node: null };

// The scene, if there is a new one. Only the latest question's answer counts.
async function fetchScene({ at, view }, seen) {
  const turn = ++asking;
  clearTimeout(timer);
  try {
    const fresh = await request(`?${new URLSearchParams({ format: "news", at, view, seen })}`);
    if (turn !== asking) return null;
    news = fresh;
    if (news.whole) setData(news.whole.data);
    byId("notice").textContent = "";
    return news.whole?.scene;
  } catch (error) {
    byId("notice").textContent = error.message;
    return null;
  } finally {
    const running = state.data.pages[""].summary.status === "running";
    if (turn === asking) timer = setTimeout(poll, running && !document.hidden ? RUNNING_MS : STOPPED_MS);
  }
}

async function poll() {
  if (!sameScene(placeInAddress(), state.place)) return dispatchEvent(new Event("hashchange"));
  const scene = await fetchScene(state.place, news.version);
  if (scene) redraw(scene);
  return showProgress();
}

// What a step in flight was asked and has written; or, for the run, what each such step has.
function showProgress() {
  const { entry, node } = progress;
  if (!entry) return;
  const ids = entry.id ? [entry.id] : Object.keys(news.drafts).slice(0, MAX_WORKING);
  const texts = ids.filter((id) => Object.hasOwn(news.drafts, id)).flatMap((id) => {
    const [prompt, text] = news.drafts[id];
    return entry.id ? [["Prompt", prompt], ["Reply so far", text]] : [[`${id}, so far`, text]];
  }).filter(([, text]) => text);
  const [clock, blocks] = node.children;
  clock.textContent = entry.status === "running" ? `Running for ${duration(news.elapsed - entry.start)}` : "";
  const headings = JSON.stringify(texts.map(([heading]) => heading));
  if (blocks.dataset.headings !== headings) blocks.replaceChildren(...texts.map((each) => textBlock(...each)));
  blocks.dataset.headings = headings;
  blocks.querySelectorAll("pre").forEach((body, number) => {
    if (body.textContent === texts[number][1]) return;
    const atEnd = body.scrollHeight - body.scrollTop - body.clientHeight < 20;
    body.textContent = texts[number][1];
    if (atEnd) body.scrollTop = body.scrollHeight;
  });
}

slots.progress = (entry) => {
  const unfinished = ["running", "dead", "undecided"].includes(entry.status);
  progress = { entry: unfinished && entry, node: element("div", {}, element("p", {}), element("div", {})) };
  showProgress();
  return unfinished ? [progress.node] : [];
};
Object.assign(slots, { actions: actionsFor, reply: replyForm });
addEventListener("acted", poll);
startViewer((place) => fetchScene(place, ""));
