// What a session or one of its turns has changed, by file.

import { at, download, get, withQuery } from "../api.js";
import { listing } from "../data.js";
import { count, plain, plural } from "../format.js";
import { model, setQuery } from "../model.js";
import { button, empty, loaded, moreButton, select } from "../ui.js";
import { h } from "../view.js";
import { ChangedFile, counts } from "./changed-file.js";
import { checkView } from "./check.js";
import { staleness } from "./staleness.js";

export function changesTab({ session, signal }) {
  const path = at`/v1/sessions/${session.id}`;
  let shown = null;
  const stale = staleness(session, ".changes");

  // A turn has no end of its own while it runs, so it is all that has come since the one before.
  function range(id) {
    const index = session.turns.findIndex((turn) => turn.id === id);
    return session.turns[index]?.status === "in_progress" ? { since: session.turns[index - 1]?.id ?? "" } : { turn: id };
  }

  function open(turn) {
    const [known, changes] = [new Map(), { turn, total: 0 }];
    const read = (query) => get(withQuery(`${path}/changes`, { ...range(turn), ...query }), { signal });
    const page = async (offset) => {
      const { total, files } = await read({ offset });
      const end = Number(offset) + files.length;
      changes.total = total;
      return [files.map((file) => ChangedFile.among(known, file, read)), end < total && String(end)];
    };
    return Object.assign(changes, { files: listing(page, { signal }) });
  }

  function view() {
    const turn = model.query.get("turn") ?? "";
    if (shown?.turn !== turn) shown = open(turn);
    else if (!shown.files.loading && stale.take()) shown.files.reload();
    const files = shown.files.value ?? [];
    const save = () => download(withQuery(`${path}/diff`, range(turn)), `${turn || session.id}.patch`);
    const isAnyOpen = files.some((file) => file.isOpen);
    return h(".stack.changes",
      h(".controls",
        select(choices(), { "aria-label": "Changes of", value: turn, onchange: (event) => setQuery({ turn: event.target.value }) }),
        h("p.total", { role: "status" }, files.length > 0 && total(files)),
        files.length > 0 && h(".controls.push",
          button(isAnyOpen ? "Collapse all" : "Expand all", () => files.forEach((file) => (file.isOpen = !isAnyOpen))),
          button("Download patch", save),
        ),
      ),
      check(turn),
      loaded(shown.files, filesView),
    );
  }

  function choices() {
    const label = (turn) => `Turn ${turn.number}: ${plain((turn.user ?? "").trim().split("\n")[0].slice(0, 50))}`;
    return [["", "All turns"], ...session.turns.filter((turn) => !turn.imported).map((turn) => [turn.id, label(turn)])];
  }

  function total(files) {
    const sum = (name) => files.reduce((all, file) => all + file.change[name], 0);
    const part = files.length < shown.total && h("span.muted", `in the first ${count(files.length)}`);
    return [h("b", `${plural(shown.total, "file")} changed`), counts({ added: sum("added"), removed: sum("removed") }), part];
  }

  // A pass says nothing about work that came after it.
  function check(id) {
    const result = (turn) => turn.response?.metadata.fumehood_check;
    const turn = session.turns.findLast((each) => (id ? each.id === id : result(each)));
    if (!turn || !result(turn)) return null;
    const isOutdated = !id && turn !== session.turns.at(-1);
    return checkView(result(turn), isOutdated && h("span.caution", `after turn ${turn.number}; later turns were not checked`));
  }

  function filesView(files) {
    if (!files.length) return empty("No changes", "Files that git ignores are not counted. They are under Files.");
    return h(".beside",
      h("nav.box.side", { "aria-label": "Changed files" }, h("ul", files.map((file) => file.entry()))),
      h(".stack", files.map((file) => file.view()), moreButton(shown.files, "Show more files")),
    );
  }

  return { view, refresh: stale.refresh, onquery: stale.onquery };
}
