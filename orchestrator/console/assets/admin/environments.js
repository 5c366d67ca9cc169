// The list of environments.

import { at, call, get } from "../api.js";
import { resource } from "../data.js";
import { plain } from "../format.js";
import { go, may } from "../model.js";
import { badge, button, pageHead } from "../ui.js";
import { h } from "../view.js";
import { card, fieldsOf, formDialog, listed } from "./parts.js";

async function add() {
  const json = { name: "" };
  const fields = () => fieldsOf(json).text("Name", "name", { required: true, maxLength: 200 });
  const made = await formDialog("New environment", "Create", fields, () => call("POST", "/v1/environments", { json }));
  if (made) go(at`/environments/${made.id}`);
}

const row = ({ id, name, mount, version, description, status }) =>
  card(at`#/environments/${id}`, plain(name), [mount, version && `version ${version}`, plain(description)].filter(Boolean).join(" · "), badge(status === "empty" ? "not built" : status));

export async function environmentsPage({ signal }) {
  const environments = resource(async () => (await get("/v1/environments", { signal })).environments, { signal, live: true });
  await environments.ready;
  const view = () => [
    pageHead("Environments", "An environment is a project with its dependencies installed. Sessions get it read-only.",
      may("configure") && button("New environment", add, "primary"),
    ),
    listed(environments, ["No environments yet"], (rows) => h("ul.cards", rows.map(row))),
  ];
  return { title: "Environments", view };
}
