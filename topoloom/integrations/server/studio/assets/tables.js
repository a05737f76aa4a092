// The pages that are tables: times are shown in the reader's zone, and the list keeps itself fresh.

const REFRESH_MS = 2000;

function localTimes(within) {
  for (const time of within.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  }
}

async function refresh(list) {
  const reply = await fetch(`${location.origin}${location.pathname}${location.search}`);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("list");
  localTimes(fresh);
  if (fresh.innerHTML === list.innerHTML || !getSelection().isCollapsed) return;
  const ticked = new Set(new FormData(list).getAll("run"));
  const focused = document.activeElement.id;
  list.replaceChildren(...fresh.childNodes);
  for (const box of list.querySelectorAll("[name=run]")) box.checked = ticked.has(box.value);
  document.getElementById(focused)?.focus();
}

async function keepFresh(list) {
  const stale = !document.hidden && await refresh(list).then(() => false, () => true);
  document.getElementById("notice").textContent = stale ? "The studio cannot be reached, so this list may be out of date." : "";
  setTimeout(keepFresh, REFRESH_MS, list);
}

localTimes(document);
if (document.getElementById("list")) setTimeout(keepFresh, REFRESH_MS, document.getElementById("list"));
