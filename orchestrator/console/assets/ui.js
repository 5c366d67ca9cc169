// The controls and frames that pages are made of.

import { icon } from "./icons.js";
import { model, notify, report } from "./model.js";
import { h, redraw, render } from "./view.js";

export { icon };

// Runs one at a time, and shows what went wrong. The control keeps the focus, which a disabled one would lose.
export function action(work) {
  return async (event) => {
    event.preventDefault();
    const control = event.currentTarget;
    if (control.ariaBusy) return;
    const slot = slotOf(control);
    control.ariaBusy = "true";
    model.problem = null;
    if (slot) render(slot, null);
    try {
      await work(event);
    } catch (error) {
      if (!slot?.isConnected || error.name === "AbortError") return report(error);
      render(slot, problem(error));
      slot.scrollIntoView({ block: "nearest" });
    } finally {
      control.ariaBusy = null;
      redraw();
    }
  };
}

// Where the errors of the controls beside it, or in its form, are shown.
export const problemSlot = () => h(".problem-slot");

function slotOf(node) {
  if (!node) return null;
  return node.querySelector(node.matches("form, dialog") ? ".problem-slot" : ":scope > .problem-slot") ?? slotOf(node.parentElement);
}

export function problem(error, retry) {
  const words = h("p", h("b", error.message), error.advice && [" ", error.advice]);
  return h(".note.error", { role: "alert" }, icon("warning"), words, retry && button("Try again", error.needsReload ? () => location.reload() : retry, "small"));
}

export function note(tone, ...children) {
  return h(".note", { class: tone }, tone && icon(tone === "info" ? "info" : "warning"), h("", children));
}

export const button = (label, work, kind, props) => h("button", { type: "button", class: kind, onclick: action(work), ...props }, label);

export function bind(object, name, { after } = {}) {
  const prop = typeof object[name] === "boolean" ? "checked" : "value";
  const oninput = (event) => {
    object[name] = event.target[prop];
    after?.(object[name]);
  };
  return { [prop]: object[name] ?? "", oninput };
}

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));
export const check = (label, props) => h("label.check", h("input", { type: "checkbox", ...props }), label);
export const select = (choices, props = {}) => h("select", props, choices.map(([id, label]) => h("option", { key: id, value: id }, label)));

// The browser's own file input cannot be styled, so a button stands in for it.
export function picker(label, props, onpick) {
  const onchange = action(async ({ target }) => {
    const files = [...target.files];
    target.value = "";
    if (files.length) await onpick(files);
  });
  return [button(label, ({ currentTarget }) => currentTarget.nextElementSibling.click()), h("input", { type: "file", hidden: true, onchange, ...props })];
}

export function copyButton(text, label = "Copy") {
  async function copy() {
    if (!navigator.clipboard) throw new Error("The browser lets a page copy only over HTTPS. Select the text and copy it.");
    await navigator.clipboard.writeText(text);
    notify("Copied.");
  }
  return button([icon("copy"), label], copy, "small");
}

const STATUS = { in_progress: "Running", input_required: "Needs an answer", incomplete: "Stopped early" };

export function badge(status, label) {
  const words = status.replaceAll("_", " ");
  return h("span.badge", { "data-status": status }, label ?? STATUS[status] ?? words[0].toUpperCase() + words.slice(1));
}

export const empty = (title, text) => h(".empty", h("b", title), text && h("p", text));
export const facts = (...items) => h("p.facts", items.map((item) => item && h("span", item)));
export const panel = (title, ...children) => h("section.panel", { "aria-label": title }, h("h2", title), children);

export function pageHead(title, subtitle, ...actions) {
  return h(".page-head", h("", h("h1", title), subtitle && h(".muted", subtitle)), h(".controls", actions));
}

export function tabs(label, entries) {
  const tab = (each) =>
    h("a", { key: each.label, href: each.href, "aria-current": each.current ? "page" : null }, each.label, Boolean(each.count) && h("span.count", each.count));
  return h("nav.tabs", { "aria-label": label }, entries.filter(Boolean).map(tab));
}

export function table(label, columns, rows, keyOf = (row) => row.id) {
  const kind = (column) => (column.numeric ? "numeric" : null);
  const head = h("tr", columns.map((column) => h("th", { scope: "col", class: kind(column) }, column.label || h("span.visually-hidden", "Actions"))));
  const line = (row) => h("tr", { key: keyOf(row) }, columns.map((column) => h("td", { class: kind(column) }, column.cell(row))));
  // It scrolls sideways on a phone, so the keyboard has to reach it.
  return h(".table", { role: "group", "aria-label": label, tabIndex: 0 }, h("table", { "aria-label": label }, h("thead", head), h("tbody", rows.map(line))));
}

// What was read before stays in view beside an error.
export function loaded({ value, error, reload }, view) {
  return [error && problem(error, reload), value === undefined ? !error && h("p.loading", icon("spinner"), "Loading…") : view(value)];
}

export const moreButton = (listing, label = "Show more") => listing.hasMore && button(label, listing.more, "quiet more");
