// Making elements. Text from a run enters the document only through `element`, as text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export function button(label, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, label);
}

export function toned(node, tone) {
  node.dataset.tone = tone;
  return node;
}

export function duration(seconds) {
  return seconds < 1 ? `${+(seconds * 1000).toPrecision(3)} ms` : `${seconds.toFixed(2)} s`;
}

export function dollars(amount) {
  return `$${amount.toLocaleString("en-US", { maximumSignificantDigits: amount < 1 ? 3 : 6 })}`;
}
