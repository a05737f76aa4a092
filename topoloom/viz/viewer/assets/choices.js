// A row of entries to pick from: a step's attempts, or the items of a stack, which can be searched.

import { button, element, toned } from "./dom.js";
import { go } from "./places.js";
import { state } from "./state.js";

const MAX_CHOICES = 500;
const SEARCH_FROM = 12;

let lastSearch = { first: null, words: "" };

export function choices(shown) {
  const row = element("div", { className: "choices" });
  const words = lastSearch.first === shown[0].id ? lastSearch.words : "";
  const search = element("input", { type: "search", value: words, id: "among" });
  search.placeholder = search.ariaLabel = `Search these ${shown.length}`;
  search.oninput = () => {
    lastSearch = { first: shown[0].id, words: search.value };
    fill(row, shown, search.value.trim().toLowerCase());
  };
  fill(row, shown, words.trim().toLowerCase());
  return element("div", {}, shown.length >= SEARCH_FROM && search, row);
}

function fill(row, shown, words) {
  const oneStep = shown.every((entry) => entry.name === shown[0].name);
  const text = (entry) => [entry.name, entry.status, ...entry.texts.map(([, said]) => said)].join("\n");
  const found = words ? shown.filter((entry) => text(entry).toLowerCase().includes(words)) : shown;
  row.replaceChildren(...found.slice(0, MAX_CHOICES).map((entry) => {
    const attempt = `attempt ${entry.attempt}`;
    const name = oneStep ? attempt : entry.name + (entry.attempt > 1 ? `, ${attempt}` : "");
    const properties = { id: `pick ${entry.id}`, ariaPressed: entry.id === state.place.step };
    const label = entry.tone === "good" ? name : `${name}, ${entry.status}`;
    return toned(button(label, () => go({ step: entry.id }), properties), entry.tone);
  }));
  if (found.length > MAX_CHOICES) row.append(`and ${found.length - MAX_CHOICES} more`);
  if (!found.length) row.append("None of them has that.");
}
