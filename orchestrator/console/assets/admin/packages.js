// A chosen folder, as the protocol's list of files.

import { call } from "../api.js";
import { plain } from "../format.js";
import { fieldsOf, formDialog } from "./parts.js";

const LEFT_OUT = [".git", "__pycache__", ".DS_Store"];

const folderOf = ([file]) => file.webkitRelativePath.split("/")[0];
const pathOf = (file) => file.webkitRelativePath.replace(/^[^/]*\//, "");

// The server knows the layouts in which plugins are published. Gives nothing if the person chooses none of several.
export async function readPlugin(chosen, harness) {
  const json = { name: folderOf(chosen), files: await read(chosen) };
  const convert = (more) => call("POST", "/v1/plugins/convert", { json: { ...json, ...more } });
  const { plugin: only, choices } = await convert();
  const plugin = only ?? (await choose(choices, json, convert))?.plugin;
  if (!plugin) return;
  // Only now is its name known, and with that which skills are another's.
  const others = harness.plugins.filter(({ name }) => name !== plugin.name);
  const taken = [...harness.skills, ...others.flatMap(({ skills }) => skills)].map(({ name }) => name);
  return plugin.skills.some(({ name }) => taken.includes(name)) ? (await convert({ taken })).plugin : plugin;
}

function choose(choices, json, convert) {
  json.plugin = choices[0].name;
  const labelled = choices.map(({ name, description }) => [name, plain(description ? `${name}: ${description}` : name)]);
  return formDialog("This folder holds several plugins", "Add", () => fieldsOf(json).choice("Plugin", "plugin", labelled), convert);
}

export async function readSkill(chosen) {
  if (!chosen.some((file) => pathOf(file) === "SKILL.md")) throw new Error("That folder has no SKILL.md at its top.");
  return { name: folderOf(chosen), enabled: true, files: await read(chosen) };
}

function read(chosen) {
  const wanted = chosen.filter((file) => !pathOf(file).split("/").some((name) => LEFT_OUT.includes(name)));
  return Promise.all(wanted.map(async (file) => ({ path: pathOf(file), content_b64: await base64(file) })));
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${plain(file.name)} cannot be read.`));
    reader.readAsDataURL(file);
  });
}
