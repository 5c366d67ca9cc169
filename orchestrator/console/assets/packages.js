// A chosen folder, as the protocol's list of files.

const LEFT_OUT = [".git", "__pycache__", ".DS_Store"];

const pathOf = (file) => file.webkitRelativePath.replace(/^[^/]*\//, "");

export async function readPlugin(chosen) {
  const text = await required(chosen, "plugin.json").text();
  let name;
  try {
    name = JSON.parse(text).name;
  } catch (error) {
    throw new Error(`plugin.json is not a JSON object: ${error.message}`);
  }
  return { name, files: await read(chosen) };
}

export async function readSkill(chosen) {
  return { name: required(chosen, "SKILL.md").webkitRelativePath.split("/")[0], files: await read(chosen) };
}

function required(chosen, path) {
  const file = chosen.find((each) => pathOf(each) === path);
  if (!file) throw new Error(`That folder has no ${path} at its top.`);
  return file;
}

function read(chosen) {
  const wanted = chosen.filter((file) => !pathOf(file).split("/").some((name) => LEFT_OUT.includes(name)));
  return Promise.all(wanted.map(async (file) => ({ path: pathOf(file), content_b64: await base64(file) })));
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}
