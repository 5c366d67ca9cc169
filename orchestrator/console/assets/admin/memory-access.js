// Who may use a memory, and which agents write their turns to it.

import { at, call, get } from "../api.js";
import { resource } from "../data.js";
import { plain } from "../format.js";
import { may } from "../model.js";
import { badge, bind, button, check } from "../ui.js";
import { h } from "../view.js";
import { afterAsking, fieldsOf, formDialog, link, listed, paged, rowButton, rowsTable } from "./parts.js";

const PRIVILEGES = { read: "Read and search", write: "Write records", create: "Make memories inside", delete: "Erase, delete and give access" };
const EVERYONE = "group:everyone";
const settingsAt = (harness) => at`/v1/harnesses/${harness.id}/memories`;

export function accessTab(id, signal) {
  const path = at`/v1/memories/${id}/grants`;
  const grants = paged(path, () => ({}), { signal });
  const harnesses = resource(async () => (await get("/v1/harnesses", { signal })).harnesses, { signal });
  const settings = new Map();
  const harnessOf = (principal) => harnesses.value?.find((each) => `member:${each.id}` === principal);
  const nameOf = (principal) =>
    principal === EVERYONE ? "Everyone, and every agent" : plain(harnessOf(principal) ? `The agent of ${harnessOf(principal).name}` : principal.replace(/^member:/, ""));

  function give({ principal, privileges = ["read"] } = {}) {
    const form = { who: principal ?? "", user: "", ...Object.fromEntries(Object.keys(PRIVILEGES).map((name) => [name, privileges.includes(name)])) };
    const principals = [EVERYONE, ...(harnesses.value ?? []).map((each) => `member:${each.id}`)];
    const { choice, text } = fieldsOf(form);
    const fields = () => [
      !principal && choice("Who", "who", [["", "A user"], ...principals.map((each) => [each, nameOf(each)])]),
      !form.who && text("User", "user", { required: true }),
      Object.entries(PRIVILEGES).map(([name, label]) => check(label, bind(form, name))),
    ];
    const json = () => ({ principal: form.who || `member:${form.user.trim()}`, privileges: Object.keys(PRIVILEGES).filter((name) => form[name]) });
    return formDialog(principal ? nameOf(principal) : "Give access", "Save", fields, () => call("POST", path, { json: json() }));
  }

  async function chooseDefault(harness) {
    const { default_memory_id: before, observe } = await get(settingsAt(harness), { signal });
    const form = { isDefault: before === id, observe };
    const fields = () => [
      check("This is its default memory, where it writes unless it names another", bind(form, "isDefault")),
      form.isDefault && check("Record each of its turns here, for all who may read this memory", bind(form, "observe")),
    ];
    const json = () => (form.isDefault ? { default_memory_id: id, observe: form.observe } : { default_memory_id: before === id ? null : before });
    await formDialog(`The agent of ${plain(harness.name)}`, "Save", fields, () => call("PUT", settingsAt(harness), { json: json() }));
    await settings.get(harness.id).reload();
  }

  function who({ principal }) {
    const harness = harnessOf(principal);
    if (harness && !settings.has(harness.id)) settings.set(harness.id, resource(() => get(settingsAt(harness), { signal }), { signal }));
    const { default_memory_id, observe } = settings.get(harness?.id)?.value ?? {};
    return h(".controls", nameOf(principal), default_memory_id === id && badge("active", observe ? "Records its turns here" : "Its default"));
  }

  function actions(grant) {
    const [name, harness] = [nameOf(grant.principal), harnessOf(grant.principal)];
    const remove = afterAsking("Remove", "Remove this access?", name, () => call("DELETE", path + at`/${grant.id}`));
    return h(".controls",
      grant.inherited ? link(at`/memories/${grant.memory_id}`, "From a memory above", { tab: "access" }) : [rowButton("Change", name, () => give(grant)), rowButton("Remove", name, remove)],
      harness && may("configure") && grant.privileges.includes("write") && rowButton("Default memory", `of ${name}`, () => chooseDefault(harness)),
    );
  }

  const columns = [
    { label: "Who", cell: who },
    { label: "May", cell: (grant) => grant.privileges.join(", ") },
    { cell: actions },
  ];
  const view = () => [
    h("p.muted", "Admins may do everything. An agent may do only what the person who sends its task may do too."),
    h(".controls", button("Give access", () => give())),
    listed(grants, ["Only admins have access"], (rows) => rowsTable("Access", columns, rows)),
  ];
  return { view };
}
