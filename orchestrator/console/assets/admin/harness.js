// One harness. Nothing changes until Save, which sends back whatever the form does not show as it was read.

import { at, call, create, get, send } from "../api.js";
import { draft } from "../drafts.js";
import { plain, plural } from "../format.js";
import { go, may } from "../model.js";
import { action, bind, button, check, note, pageHead } from "../ui.js";
import { h } from "../view.js";
import { RULE_LISTS, collections } from "./harness-parts.js";
import { afterAsking, byName, fieldsOf, including, lines, same, saveBar } from "./parts.js";

const BLANK = {
  ...{ name: "", defaultModel: "", environment: "", fumehood_egress: "", systemPrompt: "", fumehood_project_instructions: true },
  ...{ disabledTools: [], plugins: [], skills: [], mcpServers: [], fumehood_approvals: [] },
};

const withLists = (rules, convert) => rules.map((rule) => ({ ...rule, ...Object.fromEntries(RULE_LISTS.map((name) => [name, convert(rule[name])])) }));

// A form holds text where a harness has a number or a list.
const toForm = ({ fumehood_warnings, ...harness }) =>
  structuredClone({
    ...harness,
    reasoningEffort: harness.reasoningEffort ?? "",
    maxStep: String(harness.maxStep ?? ""),
    timeoutSeconds: String(harness.timeoutSeconds ?? ""),
    disabledTools: harness.disabledTools.join(", "),
    mcpServers: harness.mcpServers.map((server) => ({ ...server, auth: "" })),
    fumehood_approvals: withLists(harness.fumehood_approvals, (list) => list.join("\n")),
  });

// What was not edited goes back as it was read: a name in a list may hold a comma.
function fromForm({ form, read }) {
  const written = {
    ...form,
    reasoningEffort: form.reasoningEffort || null,
    maxStep: Number(form.maxStep) || null,
    timeoutSeconds: Number(form.timeoutSeconds) || null,
    disabledTools: lines(form.disabledTools, /[,\n]/),
    mcpServers: form.mcpServers.map((server) => ({ ...server, auth: server.auth || null })), // Null keeps a stored one.
    fumehood_approvals: withLists(form.fumehood_approvals, lines),
  };
  return { ...read, ...Object.fromEntries(differing(form, toForm(read)).map((name) => [name, written[name]])) };
}

const differing = (form, other) => Object.keys(form).filter((name) => JSON.stringify(form[name]) !== JSON.stringify(other[name]));

function stateOf({ fumehood_inherited_model: inherited, ...harness }, etag = "") {
  const read = inherited ? { ...harness, defaultModel: "" } : harness;
  // A proxy that compresses makes the tag weak.
  return { read, etag: etag.replace(/^W\//, ""), form: toForm(read) };
}

const stateIn = async (reply) => stateOf(await reply.json(), reply.headers.get("etag"));

let justMade;

export async function harnessPage({ signal, id }) {
  const isNew = id === "new";
  const path = at`/v1/harnesses/${id}`;
  if (isNew && !may("configure")) throw new Error("Only an admin can make a harness.");
  const [{ backends }, { environments }] = await Promise.all([get("/v1/models", { signal }), get("/v1/environments", { signal })]);
  const usable = Object.keys(backends).find((base) => backends[base].models.some(({ available }) => available));
  const load = async () => (isNew ? stateOf({ ...BLANK, base: usable ?? Object.keys(backends)[0] }) : stateIn(await send("GET", path, { signal })));
  const edits = draft(`harness/${id}`, await load(), { secret: true });
  let isSaved = justMade?.id === id;
  justMade = null;

  // All attempts are one until the server has answered, so an edit in between makes no second harness either.
  async function make() {
    const json = fromForm(edits.value);
    justMade = await create("/v1/harnesses", json, { sameAs: "a new harness" }).catch((error) => {
      if (error.code === "idempotency_key_reused") error.advice = "It is in the list of harnesses, without your later edits.";
      throw error;
    });
    edits.clear();
    if (!signal.aborted) go(at`/harnesses/${justMade.id}`);
  }

  async function save() {
    const { form, read, etag } = edits.value;
    const sent = structuredClone(form);
    try {
      const reply = await send("PUT", path, { json: fromForm(edits.value), headers: { "if-match": etag } });
      moveTo(await stateIn(reply), differing(form, sent));
    } catch (error) {
      if (error.status !== 412) throw error;
      moveTo(await load(), differing(form, toForm(read)));
      // If nothing is left to save, the other change was this one, whose answer was lost.
      if (edits.changed) throw Object.assign(error, { advice: "The form now has their changes, with yours on top. Look it over, then save again." });
    }
    isSaved = true;
  }

  // To a newer version, with these fields as they are in the form.
  function moveTo(state, names) {
    const { form } = edits.value;
    edits.clear(state);
    for (const name of names) edits.value.form[name] = form[name];
  }

  const remove = afterAsking("Delete", "Delete this harness?", "Its sessions stay readable, but cannot be continued.", async () => {
    await call("DELETE", path);
    edits.clear();
    go("/harnesses");
  });

  function settings(form) {
    const { text, area, choice } = fieldsOf(form);
    const { models = [], default: usual } = backends[form.base] ?? {};
    const efforts = models.find((each) => each.id === (form.defaultModel || usual))?.reasoning ?? [];
    const limit = { type: "number", min: 1, placeholder: "The server's default" };
    const newBase = () => Object.assign(form, { defaultModel: "", reasoningEffort: "" });
    return h("section.panel.grid", { "aria-label": "Settings" },
      text("Name", "name", { maxLength: 200 }),
      choice("Base", "base", same(Object.keys(backends)), { disabled: !isNew, after: newBase }),
      choice("Default model", "defaultModel", [["", `The base's default${usual ? ` (${usual})` : ""}`], ...same(models.map((each) => each.id))]),
      choice("Reasoning effort", "reasoningEffort", [["", "The model's default"], ...same(efforts)]),
      text("Most steps", "maxStep", limit),
      text("Time limit, in seconds", "timeoutSeconds", limit),
      choice("Environment", "environment", including([["", "None"], ...byName(environments)], form.environment, "A deleted one")),
      text("Egress policy", "fumehood_egress", { placeholder: "default" }),
      h(".across", text("Disabled tools", "disabledTools", { hint: "The base's own names, with commas between them." })),
      h(".across", area("System prompt", "systemPrompt", { rows: 5 })),
      h(".across", check("Follow a project's own instructions", bind(form, "fumehood_project_instructions"))),
    );
  }

  function view() {
    const { form, read } = edits.value;
    const warnings = read.fumehood_warnings ?? [];
    const status = isSaved && (warnings.length ? `Saved, with ${plural(warnings.length, "warning")} at the top.` : "Saved.");
    return [
      pageHead(title(), !may("configure") && "Only an admin can change a harness.", !isNew && may("configure") && button("Delete", remove, "danger")),
      warnings.map(({ message }) => note("warning", plain(message))),
      h("form.stack", { onsubmit: action(isNew ? make : save) },
        h("fieldset.stack", { disabled: !may("configure") }, settings(form), collections(form)),
        may("configure") && saveBar(edits, status, async () => ((isSaved = false), edits.clear(await load()))),
      ),
    ];
  }

  const title = () => plain(edits.value.read.name) || "New harness";
  return { view, get title() { return title(); } };
}
