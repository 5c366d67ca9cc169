// One file of a diff, with what its reader has opened or closed.

import { count, size } from "../format.js";
import { hrefWith } from "../model.js";
import { button } from "../ui.js";
import { h, memo } from "../view.js";
import { hunksOf } from "./hunks.js";
import { lines } from "./lines.js";
import { markedCode, pathView } from "./marks.js";

const WHOLE = 200_000;
const MODES = { 100755: "executable", 120000: "link" };
let made = 0;

export const counts = ({ added, removed }) =>
  h("span.counts",
    added > 0 && h("span.added", `+${count(added)}`, h("span.visually-hidden", " lines added")),
    removed > 0 && h("span.removed", `−${count(removed)}`, h("span.visually-hidden", " lines removed")),
  );

const kindOf = (change) => (!change.old ? "added" : !change.new ? "deleted" : change.old.path === change.new.path ? "edited" : "renamed");

export class ChangedFile {
  // The one in `known` that is the same file, so that a new reading of the diff leaves it as its reader had it.
  static among(known, change, read) {
    const key = `${kindOf(change)} ${(change.new ?? change.old).path}`;
    if (!known.has(key)) known.set(key, new ChangedFile(change, read));
    const file = known.get(key);
    if (JSON.stringify(file.change) !== JSON.stringify(change)) file.take(change);
    return file;
  }

  constructor(change, read) {
    this.id = `change-${made++}`;
    this.kind = kindOf(change);
    this.path = (change.new ?? change.old).path;
    this.read = read;
    this.take(change);
  }

  // What has changed again has to be read again.
  take(change) {
    this.change = change;
    this.isOpen = true;
    this.show(change, false);
  }

  show({ hunks, left_out: leftOut }, isWhole) {
    Object.assign(this, { hunks: hunksOf(hunks), leftOut, isWhole });
    this.hidesText = markedCode.finds(hunks.replaceAll("\r\n", "\n"));
  }

  async load(isWhole) {
    const { files } = await this.read({ path: this.path, context: isWhole ? WHOLE : "" });
    const found = files.find((change) => kindOf(change) === this.kind);
    if (!found) throw new Error("This file has changed again meanwhile.");
    this.isOpen = true;
    this.show(found, isWhole);
  }

  reveal() {
    const section = document.getElementById(this.id);
    this.isOpen = true;
    section.scrollIntoView();
    section.querySelector("button").focus({ preventScroll: true });
  }

  entry() {
    const cut = this.path.lastIndexOf("/");
    return memo(this.id, [this.change], () =>
      h("li", h("button.entry", { type: "button", onclick: () => this.reveal() },
        h("span.kind", { "data-change": this.kind, role: "img", "aria-label": this.kind }),
        h("span.name", pathView(this.path.slice(cut + 1)), cut > 0 && h("small", pathView(this.path.slice(0, cut)))),
        counts(this.change),
      )));
  }

  view() {
    return memo(this.id, [this.change, this.hunks, this.isOpen], () =>
      h("section.box.file", { id: this.id }, this.head(), this.isOpen && this.body()));
  }

  head() {
    const { old, new: now } = this.change;
    const mode = old && now && old.mode !== now.mode ? (MODES[now.mode] ? "now executable" : "no longer executable") : MODES[(now ?? old).mode];
    const toggle = { type: "button", "aria-expanded": this.isOpen, onclick: () => this.toggle() };
    return h("header",
      h("h2", h("button.fold", toggle, h("span", this.kind === "renamed" && [pathView(old.path), " → "], pathView(this.path)))),
      counts(this.change),
      [this.kind !== "edited" && this.kind, mode].filter(Boolean).map((word) => h("span.tag", word)),
      this.hidesText && h("span.tag.caution", "hidden characters"),
      h(".controls.push",
        this.kind === "edited" && this.hunks.length > 0 && button(this.isWhole ? "Changes only" : "All lines", () => this.load(!this.isWhole), "link"),
        now && h("a", { href: hrefWith({ tab: "files", path: this.path }) }, "View file"),
      ),
    );
  }

  // Its head sticks to the top, and would leave with the lines above it.
  toggle() {
    const section = document.getElementById(this.id);
    this.isOpen = !this.isOpen;
    if (section.firstChild.offsetTop > section.offsetTop + 1) section.scrollIntoView();
  }

  body() {
    const { old, new: now } = this.change;
    const sizes = [old, now].filter(Boolean).map((side) => size(side.bytes)).join(" → ");
    const instead = (...words) => h("p.instead", words);
    if (this.leftOut === "long") return instead("These changes are long. ", button("Show them", () => this.load(false).then(() => this.reveal()), "link"));
    if (this.leftOut) return instead(`${this.leftOut === "binary" ? "A binary file" : "Too large to compare"}: ${sizes}. It is in the patch.`);
    if (!this.hunks.length) return instead(old && now ? "Its content is the same." : "An empty file.");
    const last = this.hunks.at(-1).rows.at(-1);
    const style = { "--digits": String(Math.max(last.old, last.new) + 3).length };
    return h(".diff", { style }, this.hunks.map(({ head, rows }) => [h(".hunk-head", head), lines(rows, this.path)]));
  }
}
