// The forms in a run's panel: reply, carry on, fork, rate and compare.

import { button, element } from "../../../../viz/viewer/assets/dom.js";
import { state } from "../../../../viz/viewer/assets/state.js";
import { request } from "./requests.js";

// A form is made once, so that what was typed in it outlasts an update of the panel.
const forms = new Map();
// Outside the panel, since a form may be gone by the time that its refusal is read.
const refusal = element("p", { className: "notice", role: "alert", onclick: () => refusal.replaceChildren() });
document.body.append(refusal);

function form(key, fill) {
  if (!forms.has(key)) {
    const node = element("div", { className: "form" });
    node.append(...fill(async (action) => await send(action, node) && forms.delete(key)));
    forms.set(key, node);
  }
  return forms.get(key);
}

async function send(action, node) {
  const disable = (disabled) => node.querySelectorAll("button").forEach((each) => (each.disabled = disabled));
  const body = JSON.stringify({ ...action, by: localStorage.getItem("topoloom name") ?? "" });
  disable(true);
  refusal.textContent = "";
  try {
    const { run_id } = await request("", { method: "POST", headers: { "content-type": "application/json" }, body });
    if (run_id !== state.data.studio.id) location.assign(`${studioRoot()}runs/${encodeURIComponent(run_id)}`);
    return true;
  } catch (error) {
    refusal.textContent = error.message;
    return false;
  } finally {
    disable(false);
    dispatchEvent(new Event("acted"));
  }
}

const studioRoot = () => new URL(".", document.querySelector("#site a").href).href;

function field(tag, label, properties) {
  return element(tag, { ariaLabel: label, placeholder: label, className: "wide", ...properties });
}

function nameField() {
  const input = field("input", "Your name, for the record", { maxLength: 100 });
  input.value = localStorage.getItem("topoloom name") ?? "";
  input.oninput = () => localStorage.setItem("topoloom name", input.value);
  return input;
}

export function replyForm({ id, subject, editable, json }) {
  return form(JSON.stringify([id, editable]), (act) => {
    const answers = subject === "interrupt";
    const edit = field("textarea", answers ? "Your answer" : "Your edit", { value: editable, rows: 8, hidden: !answers });
    const reason = field("input", "Why not", { hidden: true });
    const reply = (action, text) => act({ action, approval: id, text, is_json: json });
    // The first press opens the field, and the second sends it.
    const twoStep = (action, input, label, confirm) => {
      const control = button(input.hidden ? label : confirm, () => {
        if (!input.hidden) return reply(action, input.value);
        [input.hidden, control.textContent] = [false, confirm];
        return input.focus();
      });
      return control;
    };
    return [
      edit, reason, nameField(),
      button("Approve", () => reply("approve", ""), { className: answers ? "" : "main" }),
      twoStep("edit", edit, "Edit", answers ? "Send the answer" : "Send the edit"),
      twoStep("reject", reason, "Reject", "Send the rejection"),
    ];
  });
}

function ratingForm(act) {
  const answer = field("textarea", "The right answer, if it gave another", { rows: 2 });
  const rate = (label, score) => button(label, () => act({ action: "rate", score, answer: answer.value }));
  return [element("h3", {}, "Rate it"), answer, nameField(), rate("Good", 1), rate("Partly", 0.5), rate("Bad", 0)];
}

export function actionsFor(entry) {
  const { id, forks, carries_on, rates, forked_from } = state.data.studio;
  if (entry.id) {
    const fork = (act) => [button("Fork from here", () => act({ action: "fork", redo: entry.redo }))];
    return forks && entry.redo ? [form(`fork ${entry.redo}`, fork)] : [];
  }
  if (state.place.at) return [];
  const carryOn = (act) => [button("Carry on", () => act({ action: "carry_on" }), { className: "main" })];
  const pair = new URLSearchParams([["run", forked_from], ["run", id]]);
  const compare = element("a", { href: `${studioRoot()}compare?${pair}` }, "Compare with the run that it was forked from");
  return [carries_on && form("carry on", carryOn), forked_from && element("p", {}, compare), rates && form("rate", ratingForm)];
}
