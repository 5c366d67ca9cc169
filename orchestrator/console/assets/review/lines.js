// Numbered lines of a file or a hunk. All are in the page, for the browser's search; only those in sight are laid out
// and coloured.

import { count } from "../format.js";
import { build, h } from "../view.js";
import { markedCode } from "./marks.js";
import { rendered } from "./rendering.js";

const BLOCK_ROWS = 100;
const MAX_ROWS = 10_000;
const MAX_LINE = 5000;
const TAGS = { "+": "ins", "-": "del" };

// A row is { text, sign, old, new, edit: [from, to], ending }. They are drawn again only if `rows` is another array.
export const lines = (rows, filename) => h("fumehood-lines.lines", { source: { rows, filename } });

// A carriage return before a line feed is common, so it gets a quiet sign and no warning.
export const rowOf = (line) => (line.endsWith("\r") ? { text: line.slice(0, -1), ending: " CR" } : { text: line });

class Lines extends HTMLElement {
  #rows = null;
  #filename = "";
  #colours = null;
  #shown = 0;
  #blocks = new WeakMap();
  #watcher = new IntersectionObserver(
    (entries) => entries.forEach((entry) => entry.isIntersecting && this.#paint(entry.target)),
    { rootMargin: "100% 0px" },
  );

  set source({ rows, filename }) {
    if (rows === this.#rows) return;
    [this.#rows, this.#filename, this.#colours, this.#shown] = [rows, filename, null, 0];
    this.#watcher.disconnect();
    this.replaceChildren();
    this.#addRows();
  }

  #addRows() {
    const end = Math.min(this.#rows.length, this.#shown + MAX_ROWS);
    for (; this.#shown < end; this.#shown += BLOCK_ROWS) {
      const rows = this.#rows.slice(this.#shown, this.#shown + BLOCK_ROWS);
      const block = build(h(".block", { style: { "--rows": rows.length } }, rows.map(rowView)));
      this.#blocks.set(block, rows);
      this.append(block);
      this.#watcher.observe(block);
    }
    if (end === this.#rows.length) return;
    const onclick = ({ currentTarget: control }) => {
      this.#addRows();
      focusInstead(control, control.nextSibling);
    };
    this.append(build(h("button.more", { type: "button", onclick }, `Show more of the other ${count(this.#rows.length - end)} lines`)));
  }

  async #paint(block) {
    this.#watcher.unobserve(block);
    await (this.#colours ??= Promise.all(["-", "+"].map((other) => this.#colourSide(other))));
    this.#blocks.get(block).forEach((row, index) => {
      if (row.runs?.some((run) => run.kind) && row.text.length <= MAX_LINE) block.children[index].replaceWith(build(rowView(row)));
    });
  }

  // The old and the new side are each a piece of a program, which the hunk as a whole is not.
  async #colourSide(other) {
    if (other === "+" && !this.#rows.some((row) => row.sign === "-")) return;
    const rows = this.#rows.filter((row) => row.sign !== other);
    const nodes = await rendered(this, rows.map((row) => row.text).join("\n"), this.#filename);
    const runs = [[]];
    for (const node of nodes ?? []) {
      (node.children?.[0] ?? node).split("\n").forEach((text, index) => (index ? runs.push([{ text, kind: node.kind }]) : runs.at(-1).push({ text, kind: node.kind })));
    }
    rows.forEach((row, index) => {
      if (runs[index]?.map((run) => run.text).join("") === row.text && (other === "-" || row.sign === "-")) row.runs = runs[index];
    });
  }
}

customElements.define("fumehood-lines", Lines);

function rowView(row) {
  const numbers = { "data-old": row.old, "data-new": row.new, "data-sign": row.sign };
  const content = row.text.length > MAX_LINE ? clipped(row.text) : runsView(row);
  return h(".line", numbers, h(TAGS[row.sign] ?? "span", content, row.ending && h("span.ending", row.ending)));
}

function runsView({ text, runs = [{ text }], edit: [from, to] = [0, 0] }) {
  let at = 0;
  return runs.map((run) => {
    const [start, end] = [Math.max(0, from - at), Math.max(0, to - at)];
    const [before, inside, after] = [run.text.slice(0, start), run.text.slice(start, end), run.text.slice(end)];
    const parts = inside ? [markedCode(before), h("span.edit", markedCode(inside)), markedCode(after)] : markedCode(run.text);
    at += run.text.length;
    return run.kind ? h("span", { "data-kind": run.kind }, parts) : parts;
  });
}

function clipped(text) {
  const onclick = ({ currentTarget: control }) => {
    control.after(build(h("span", markedCode(text.slice(MAX_LINE)))));
    focusInstead(control, control.nextSibling);
  };
  return [markedCode(text.slice(0, MAX_LINE)), h("button.more", { type: "button", onclick }, `Show ${count(text.length - MAX_LINE)} more characters`)];
}

function focusInstead(control, node) {
  node.tabIndex = -1;
  node.focus({ preventScroll: true });
  control.remove();
}
