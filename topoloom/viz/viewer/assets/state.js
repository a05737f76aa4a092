// What is shown. A page is one run, and an entry one attempt, decision or card. Both are known by
// their addresses, and the top page's is empty. Times are seconds from the top run's start.

export const state = {
  data: null,
  entries: new Map(),
  place: { at: "", view: "", step: "" },
  // Each mark in the picture, with the entries that it stands for.
  marks: new Map(),
  // Where the scrubber is. At its end, that is for ever.
  time: Infinity,
};

export function setData(data) {
  state.data = data;
  state.entries = new Map(data.entries.map((entry) => [entry.id, entry]));
}

export const currentPage = () => state.data.pages[state.place.at];
export const selected = () => state.entries.get(state.place.step);

export function entriesOfPage() {
  const { at } = state.place;
  return state.data.entries.filter((entry) => !at || entry.id.startsWith(`${at}/`));
}

export function markOf(entry) {
  const showing = [...state.marks].filter(([, shown]) => shown.includes(entry));
  return (showing.find(([mark]) => !mark.matches(".tool")) ?? showing[0])?.[0];
}
