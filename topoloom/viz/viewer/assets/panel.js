// The panel: the selected entry or, with none, the run.

import { choices } from "./choices.js";
import { button, byId, duration, element, toned } from "./dom.js";
import { linkTo, openChild } from "./places.js";
import { currentPage, markOf, selected, state } from "./state.js";
import { textBlock } from "./texts.js";

const HINT = "Pick a step to read it. Keys: N and B for the next step and the one before, Enter to " +
  "open a child run, Esc to go back, 1 to 3 for views, [ and ] to scrub, P to play.";

// The studio puts its own parts in these places.
export const slots = {
  actions: () => [],
  progress: () => [],
  reply: ({ id }) => element("p", { className: "hint" }, `Reply to “${id}” in the studio, or with “topoloom runs”.`),
};

let drawn = { id: null, signature: null };

export function showPanel() {
  const panel = byId("panel");
  const entry = selected() ?? currentPage().summary;
  panel.hidden = !entry;
  if (!entry) return;
  const siblings = state.marks.get(markOf(entry)) ?? [];
  const shown = asOf(entry);
  // A live run is fetched again and again, and must not disturb one who reads or types.
  const signature = JSON.stringify([shown, siblings.map((each) => each.status), state.data.studio]);
  if (signature === drawn.signature) return;
  const [focused, scrolled] = [document.activeElement, entry.id === drawn.id ? panel.scrollTop : 0];
  panel.replaceChildren(...[siblings.length > 1 && choices(siblings), ...describe(shown)].filter(Boolean));
  panel.scrollTop = scrolled;
  (focused.isConnected ? focused : byId(focused.id) ?? panel).focus({ preventScroll: true });
  drawn = { id: entry.id, signature };
}

// The entry as it was where the scrubber is: what it was asked, and nothing that came later.
function asOf(entry) {
  if (state.time === Infinity || (entry.end <= state.time && entry.status !== "running")) return entry;
  const begun = entry.start <= state.time;
  const [status, tone] = begun ? ["running", "live"] : ["not started", "idle"];
  const texts = begun ? entry.texts.filter(([heading]) => ["Prompt", "Input"].includes(heading)) : [];
  return { id: entry.id, name: entry.name, status, tone, texts, facts: [], past: true };
}

function describe(entry) {
  const facts = [...entry.facts];
  if (entry.ran && entry.timed) {
    const from = entry.start - currentPage().summary.start;
    facts.push(["Time", `${duration(entry.end - entry.start)}, from ${duration(from)}`]);
  }
  const isChild = entry.inside && Object.hasOwn(state.data.pages, entry.id);
  const inside = entry.inside?.map((id) => state.entries.get(id)) ?? [];
  return [
    element("h2", {}, entry.name),
    toned(element("span", { className: "status" }, entry.status), entry.tone),
    ...entry.waiting?.flatMap(question) ?? [],
    element("dl", {}, ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
    isChild && button("Open the child run", () => openChild(entry), { className: "main" }),
    links("Where it went wrong", entry.trouble),
    ...entry.odds?.flatMap(odds) ?? [],
    ...entry.texts.map(([heading, text]) => textBlock(heading, text)),
    ...entry.past ? [] : slots.progress(entry),
    !isChild && inside.length && element("div", {}, element("h3", {}, "Steps of the child run"), choices(inside)),
    entry.runs && runList(entry),
    ...entry.past ? [] : slots.actions(entry),
    !selected() && !state.data.many && element("p", { className: "hint keys" }, HINT),
  ];
}

function question(approval) {
  return [textBlock(approval.heading, approval.shown), slots.reply(approval)];
}

function links(heading, ids) {
  const link = (entry) => element("a", { href: linkTo({ step: entry.id }) }, `${entry.name}: ${entry.status}`);
  const items = ids?.map((id) => element("li", {}, link(state.entries.get(id)))) ?? [];
  return items.length && element("div", {}, element("h3", {}, heading), element("ul", {}, ...items));
}

function odds(options) {
  const row = ([name, value, percent, chosen]) => element(
    "div", { className: chosen ? "odds chosen" : "odds" },
    element("span", {}, name), element("progress", { value }), percent,
  );
  return [element("h3", {}, "Router"), ...options.map(row)];
}

function runList({ runs, more }) {
  const { root } = state.data.studio ?? {};
  const item = ([id, status, tone, input]) => element(
    "li", {},
    root ? element("a", { href: `${root}runs/${encodeURIComponent(id)}` }, id) : id, " ",
    toned(element("span", { className: "status" }, status), tone), element("div", {}, input),
  );
  const list = element("ul", { className: "runs" }, ...runs.map(item), more > 0 && `and ${more} more`);
  return element("div", {}, element("h3", {}, "Its runs"), list);
}
