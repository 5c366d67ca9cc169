// Characters that cannot be seen, or that reorder those around them, are drawn as their numbers.

import { h } from "../view.js";

const IN_CODE = /[[\p{Cc}\p{Cf}\p{Z}\p{DI}\u2800\ufffd]--[ \t\n]]/v;
// Sentences in some scripts need joiners, direction marks and other spaces.
const IN_PROSE = /[[\p{Cc}\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e0fff}]--[\t\n\r]]/v;
const IN_NAMES = /[[\p{Cc}\p{Cf}\p{Z}\p{DI}\u2800\ufffd]--[ ]]/v;
const MAX_MARKS = 2000;

const number = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

function marker(hidden) {
  // An emoji may have joiners and selectors inside it.
  const pattern = new RegExp(`(?=\\p{Emoji})\\p{RGI_Emoji}|(${hidden.source})`, "gv");
  const find = (text) => (hidden.test(text) ? text.matchAll(pattern) : []);
  function marked(text) {
    const parts = [];
    let from = 0;
    for (const { 1: character, index } of find(text)) {
      if (!character) continue;
      if (parts.length > MAX_MARKS) return [...parts, text.slice(from).replace(pattern, (all, one) => (one ? `<${number(one)}>` : all))];
      parts.push(text.slice(from, index), h("span.mark", { title: "A hidden character" }, number(character)));
      from = index + character.length;
    }
    return [...parts, text.slice(from)];
  }
  marked.finds = (text) => {
    for (const match of find(text)) if (match[1]) return true;
    return false;
  };
  return marked;
}

export const markedCode = marker(IN_CODE);
export const markedProse = marker(IN_PROSE);
const markedName = marker(IN_NAMES);

// Each part stands alone, so that names in a right-to-left script keep their order.
export const pathView = (path) => h("span.path", path.split("/").map((name, index) => [index > 0 && "/", h("bdi", markedName(name))]));
