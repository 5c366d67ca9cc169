// The little of Markdown that replies need: code, bold, headings and bullets. Links, images and HTML stay as written.

import { h } from "./dom.js";

const MAX_FORMATTED = 100_000;

export function prose(text) {
  if (text.length > MAX_FORMATTED) return [h("p", text)];
  const blocks = text.split(/^ {0,3}```[^`\n]*$\n?/m);
  return blocks.flatMap((block, index) => (index % 2 ? h("pre", { tabIndex: 0 }, block.trimEnd()) : paragraphs(block)));
}

function paragraphs(text) {
  return text.split(/^#{1,6} (.+)$/m).flatMap((part, index) => {
    if (index % 2) return h("p.heading", inline(part));
    const pieces = part.replace(/^( *)[-*] /gm, "$1• ").split(/\n\n+/);
    return pieces.filter((piece) => piece.trim()).map((piece) => h("p", inline(piece.replace(/^\n|\n$/g, ""))));
  });
}

function inline(text) {
  return text.split(/(`[^`\n]+`|\*\*[^*\s][^*\n]*\*\*)/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part[0] === "`" ? h("code", part.slice(1, -1)) : h("strong", part.slice(2, -2));
  });
}
