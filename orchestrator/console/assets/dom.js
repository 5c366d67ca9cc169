// Building blocks. Every string becomes a text node, so nothing that an agent or a user wrote is parsed as HTML.

export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.includes("-") || name === "role") node.setAttribute(name, value);
      else node[name] = value;
    }
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

export function notify(text) {
  const notice = document.getElementById("notice");
  fill(notice, text && [h("span", text), button("Dismiss", () => notify(""), "quiet")]);
}

// Runs one at a time, and shows what went wrong. The control keeps the focus, which a disabled one would lose.
export function action(work) {
  return async (event) => {
    event.preventDefault();
    const control = event.currentTarget;
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    notify("");
    try {
      await work(event);
    } catch (error) {
      report(error);
    } finally {
      control.ariaBusy = null;
    }
  };
}

export function report(error) {
  if (error.name !== "AbortError") notify(error.message);
}

export const button = (label, work, kind) =>
  h(kind ? `button.${kind}` : "button", { type: "button", onclick: action(work) }, label);

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

export const select = (choices, value, properties = {}) =>
  h("select", properties, choices.map(([id, label]) => h("option", { value: id, selected: id === value }, label)));

// The browser's own file input cannot be styled, so a button stands in for it.
export function picker(label, properties, onpick) {
  const onchange = action(async () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) await onpick(files);
  });
  const input = h("input", { type: "file", hidden: true, onchange, ...properties });
  return [button(label, () => input.click()), input];
}

const STATUS = { in_progress: "Running", input_required: "Needs an answer" };
export const badge = (status) =>
  h("span.badge", { "data-status": status }, STATUS[status] ?? status[0].toUpperCase() + status.slice(1));

export const count = (number) => number.toLocaleString();

// A small one is not rounded to nothing.
export function cost({ usd, estimated }) {
  if (usd === null) return "cost unknown";
  const digits = usd > 0 && usd < 1 ? { maximumSignificantDigits: 2, minimumSignificantDigits: 2 } : {};
  return (estimated ? "about " : "") + usd.toLocaleString([], { style: "currency", currency: "USD", ...digits });
}

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${count(Number((bytes / 1000 ** power).toFixed(1)))} ${["B", "kB", "MB", "GB"][power]}`;
}

export function when(seconds) {
  const date = new Date(seconds * 1000);
  return h("time", { dateTime: date.toISOString() }, date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
}

// A name that reverses the text after it could show a program as a document.
export const plain = (name) => name.replace(/[\p{Cc}\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu, "\ufffd");
