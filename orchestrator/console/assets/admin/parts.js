// What these pages share: filters, paged lists, and forms.

import { get, withQuery } from "../api.js";
import { listing } from "../data.js";
import { confirmed, openDialog } from "../dialogs.js";
import { plain } from "../format.js";
import { model, setQuery } from "../model.js";
import { action, bind, button, empty, field, loaded, moreButton, problem, problemSlot, select, table } from "../ui.js";
import { h, redraw } from "../view.js";

const PAUSE_MS = 300;

export const asked = (name) => model.query.get(name) ?? "";
export const askedOf = (...names) => Object.fromEntries(names.map((name) => [name, asked(name).trim()]));
export const same = (values) => [...values].map((value) => [value, plain(value)]);
export const byName = (things) => things.map(({ id, name }) => [id, plain(name)]);
export const link = (path, label, query = {}) => h("a", { href: `#${withQuery(path, query)}` }, label);
export const lines = (text, separator = "\n") => text.split(separator).map((line) => line.trim()).filter(Boolean);

// A value that is no longer on offer is still shown as chosen, and so is not changed by saving.
export const including = (choices, value, label = plain(value)) =>
  choices.some(([id]) => id === value) ? choices : [...choices, [value, label]];

// A listing whose pages give `data`, and the cursor of the next.
export function paged(path, query, { signal, live = true }) {
  const load = (cursor) => get(withQuery(path, { ...query(), cursor }), { signal });
  return listing((cursor) => load(cursor).then((page) => [page.data, page.next_cursor ?? page.next]), { signal, live });
}

// After a filter is refused, what was read before would pass for its result.
export const answered = (read, view) => ([400, 403, 404, 422].includes(read.error?.status) ? problem(read.error) : loaded(read, view));

export const listed = (list, nothing, view, more) =>
  answered(list, (rows) => [rows.length ? view(rows) : !list.hasMore && h(".box", empty(...nothing)), moreButton(list, more)]);

// On a phone each row is a block, whose cells name their columns: a button must not be off to the side.
export function rowsTable(label, columns, rows, keyOf) {
  const named = (column, index) => ({ ...column, cell: (row) => h("", { "data-label": (index && column.label) || null }, column.cell(row)) });
  return h(".blocks", table(label, columns.map(named), rows, keyOf));
}

export const card = (href, title, about, ...beside) =>
  h("li", { key: href }, h("a", { href }, h("span.title", h("b", title), h("small", about)), beside));

// Filters live in the address. A control is {name, label} with `choices`, or with an input's properties.
// Text applies on Enter or on leaving it, and a search also at a pause in typing.
export function filters(signal) {
  let typed = {};
  let timer;
  signal.addEventListener("abort", () => clearTimeout(timer));

  function apply(changes = typed) {
    clearTimeout(timer);
    typed = {};
    if (Object.entries(changes).some(([name, value]) => value !== asked(name))) setQuery(changes);
    redraw();
  }

  function control({ name, label, choices, ...properties }) {
    const value = typed[name] ?? asked(name);
    const oninput = ({ target }) => {
      typed[name] = target.value;
      clearTimeout(timer);
      if (target.type === "search") timer = setTimeout(apply, PAUSE_MS);
    };
    const bound = { ...properties, value, oninput };
    return field(label, choices ? select(including(choices, value), bound) : h("input", { spellcheck: false, ...bound }));
  }

  return (label, ...given) => {
    const controls = given.filter(Boolean);
    const clear = () => apply(Object.fromEntries(controls.map(({ name }) => [name, ""])));
    const onsubmit = (event) => (event.preventDefault(), apply());
    return h("form.toolbar.filters", { role: "search", "aria-label": label, onsubmit, onchange: () => apply() },
      controls.map(control),
      button("Clear", clear, "quiet"),
      h("button", { hidden: true }), // Enter submits only a form that has one.
    );
  };
}

// Fields that edit the properties of one object.
export const fieldsOf = (values) => ({
  text: (label, name, { hint, ...properties } = {}) => field(label, h("input", { ...bind(values, name), ...properties }), hint),
  area: (label, name, { hint, ...properties } = {}) => field(label, h("textarea", { rows: 3, ...bind(values, name), ...properties }), hint),
  choice: (label, name, choices, { hint, after, ...properties } = {}) =>
    field(label, select(including(choices, values[name]), { ...bind(values, name, { after }), ...properties }), hint),
});

// It stays open, with what was typed, until `submit` has succeeded. Gives what that gave.
export const formDialog = (title, verb, fields, submit) =>
  openDialog(title, (close) =>
    h("form.stack", { onsubmit: action(async () => close(await submit())) },
      fields(),
      problemSlot(),
      h(".controls.end", button("Cancel", () => close()), h("button.primary", verb)),
    ),
  );

// `name` tells the buttons of a list apart for those who hear them.
export const rowButton = (verb, name, work) => button(verb, work, "small", { "aria-label": `${verb} ${plain(name)}` });

export const afterAsking = (verb, title, text, work) => async () =>
  (await confirmed({ title, text, verb, danger: true })) && work();

export const saveBar = (edits, status, discard) =>
  h(".save",
    problemSlot(),
    h("span.muted", { role: "status" }, edits.changed ? "Not saved yet." : status),
    edits.changed && button("Discard changes", discard, "quiet"),
    h("button.primary", "Save"),
  );
