// One file of the workspace. Its bytes become text nodes or a raster image, and never anything that could run.

import { download, send } from "../api.js";
import { resource } from "../data.js";
import { count, plain, plural, size } from "../format.js";
import { hrefWith } from "../model.js";
import { button, loaded } from "../ui.js";
import { h } from "../view.js";
import { lines, rowOf } from "./lines.js";
import { markedCode, pathView } from "./marks.js";
import { prose } from "./prose.js";

const MAX_BYTES = 20_000_000;
const MAX_TEXT_BYTES = 2_000_000;
const MAX_PIXELS = 50_000_000;
// By content, since a name can lie. SVG can hold scripts, and is shown as the text that it is.
const IMAGES = { png: /^\x89PNG\r\n/, jpeg: /^\xff\xd8\xff/, gif: /^GIF8[79]a/, webp: /^RIFF.{4}WEBP/s, avif: /^.{4}ftypavif/s };
const fileHref = (path) => hrefWith({ tab: "files", path });

export function viewer(base, signal) {
  let shown = null;
  let wantsSource = false;
  // The route reads a backslash escape as the byte, and no path can hold a line feed.
  const address = (entry) => `${base}/workspace/${encodeURIComponent(entry.path.replaceAll("\n", "\\x0a"))}`;

  async function read(entry) {
    if (entry.type === "link") return { instead: ["A link to ", pathView(entry.target), "."] };
    if (!entry.bytes) return { instead: "An empty file." };
    if (entry.bytes > MAX_BYTES) return { instead: "Too large to show." };
    return contentOf(new Uint8Array(await (await send("GET", address(entry), { signal })).arrayBuffer()));
  }

  function view(entry) {
    const version = [entry.sha256, entry.target, entry.path].join();
    if (shown?.version !== version) shown = { version, content: resource(() => read(entry), { signal }) };
    const { rows, image, hidesText } = shown.content.value ?? {};
    const isMarkdown = rows && /\.(md|markdown)$/i.test(entry.path);
    const facts = [rows && plural(rows.length, "line"), image && `${count(image.naturalWidth)} × ${count(image.naturalHeight)}`, entry.type === "file" && size(entry.bytes)];
    return h("section.box.file", { id: "viewer", key: entry.path },
      h("header",
        h("h2", { tabIndex: -1 }, pathView(entry.path)),
        h("span.muted", facts.filter(Boolean).join(" · ")),
        entry.executable && h("span.tag", "executable"),
        hidesText && h("span.tag.caution", "hidden characters"),
        h(".controls.push",
          isMarkdown && button(wantsSource ? "Formatted" : "Source", () => (wantsSource = !wantsSource), "link"),
          entry.type === "file" && button("Download", () => download(address(entry), entry.path), "link"),
        ),
      ),
      loaded(shown.content, ({ instead, text }) => {
        if (instead) return h("p.instead", instead);
        if (image) return h(".picture", Object.assign(image, { alt: plain(entry.path) }));
        if (isMarkdown && !wantsSource) return prose(text, { fileHref, folder: entry.path.replace(/[^/]*$/, ""), isDocument: true });
        return h(".source", { style: { "--digits": String(rows.length).length } }, lines(rows, entry.path));
      }),
    );
  }

  // On a phone it is below the tree. Beside it, the focus stays in the tree for the next file.
  function reveal() {
    const section = document.getElementById("viewer");
    const top = section?.getBoundingClientRect().top;
    if (top < 0 || top > innerHeight / 2) section.scrollIntoView();
    if (document.activeElement === document.body) section?.querySelector("h2").focus({ preventScroll: true });
  }

  return { view, reveal };
}

async function contentOf(bytes) {
  const start = String.fromCharCode(...bytes.subarray(0, 16));
  const format = Object.keys(IMAGES).find((name) => IMAGES[name].test(start));
  const image = format && (await imageOf(bytes, format));
  if (image) return image.naturalWidth * image.naturalHeight > MAX_PIXELS ? { instead: "This image is too large to show." } : { image };
  if (bytes.includes(0)) return { instead: "A binary file." };
  if (bytes.length > MAX_TEXT_BYTES) return { instead: "Too large to show." };
  const text = new TextDecoder().decode(bytes);
  const rows = text.replace(/\n$/, "").split("\n").map((line, index) => ({ ...rowOf(line), new: index + 1 }));
  return { text, rows, hidesText: markedCode.finds(text.replaceAll("\r\n", "\n")) };
}

// Loading reads only its size. It is decoded when it is drawn.
function imageOf(bytes, format) {
  const image = new Image();
  image.src = URL.createObjectURL(new Blob([bytes], { type: `image/${format}` }));
  return new Promise((resolve) => {
    image.onload = () => resolve(image);
    image.onerror = () => resolve(null);
  }).finally(() => URL.revokeObjectURL(image.src));
}
