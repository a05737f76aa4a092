// A prompt or a reply, which can be copied, resized, or read in the whole window.

import { button, element } from "./dom.js";

export function textBlock(heading, text) {
  const body = element("pre", { tabIndex: 0, ariaLabel: heading }, text);
  const expand = button("Expand", () => showWhole(heading, body.textContent), { ariaLabel: `Expand ${heading}` });
  return element("section", {}, bar(heading, body, expand), body);
}

function bar(heading, body, other) {
  const copy = button("Copy", async () => {
    // Over plain HTTP on another machine, a browser offers no clipboard.
    getSelection().selectAllChildren(body);
    copy.textContent = await navigator.clipboard?.writeText(body.textContent).then(() => "Copied", () => null) ?? "Selected";
  }, { ariaLabel: `Copy ${heading}` });
  return element("div", { className: "bar" }, element("h3", {}, heading), copy, other);
}

function showWhole(heading, text) {
  const body = element("pre", { tabIndex: 0, autofocus: true }, text);
  const dialog = element("dialog", { ariaLabel: heading, onclose: () => dialog.remove() });
  dialog.append(bar(heading, body, button("Close", () => dialog.close())), body);
  document.body.append(dialog);
  dialog.showModal();
}
