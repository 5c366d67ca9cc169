// Markdown. It shows as plain text at once, and takes its form when the server's tree of it comes.

import { build, h } from "../view.js";
import { markedCode, markedProse } from "./marks.js";
import { rendered } from "./rendering.js";

const PAUSE_MS = 400;
const MAX_ADDRESS = 60;
const ONE_SENTENCE = /^\p{L}[\p{L}\p{N} .,:;!?'"()-]*$/u;
const AS_THEY_ARE = new Set(["p", "blockquote", "ul", "li", "hr", "thead", "tbody", "tr", "em", "strong", "s", "br"]);

// `fileHref(path)` is where a link to a file of the workspace leads, and `folder` is what such a link starts from.
// A document's lines flow together, where an answer's stay apart.
export const prose = (text, options = {}) => h("fumehood-prose.prose", { source: { text, ...options } });

class Prose extends HTMLElement {
  #source = { text: "" };
  #formatted = ""; // The start of the text that `#blocks` stand for.
  #blocks = [];
  #tail = document.createElement("span");
  #asked = null;
  #isAsking = false;
  #wake = null;

  set source(source) {
    const isSame = source.text === this.#source.text;
    this.#source = source;
    if (!source.growing) this.#wake?.();
    if (isSame) return;
    if (!source.text.startsWith(this.#formatted)) {
      this.#asked = null;
      this.#draw("", []);
    }
    this.#drawTail();
    this.#format();
  }

  connectedCallback() {
    this.#format();
  }

  async #format() {
    if (this.#isAsking) return;
    this.#isAsking = true;
    while (this.isConnected && this.#asked !== this.#source.text) {
      const [text, began] = [(this.#asked = this.#source.text), performance.now()];
      const nodes = ONE_SENTENCE.test(text) ? [{ tag: "p", children: [text] }] : await rendered(this, text);
      if (!this.isConnected) this.#asked = null;
      if (nodes && this.#source.text.startsWith(text)) this.#draw(text, nodes);
      // The longer a text grows, the less often it is sent.
      const pause = PAUSE_MS + 4 * (performance.now() - began);
      if (this.#source.growing) await new Promise((resolve) => setTimeout((this.#wake = resolve), pause));
    }
    this.#isAsking = false;
  }

  // Blocks that are as before stay, and with them a reader's selection.
  #draw(text, nodes) {
    this.#tail.remove();
    const blocks = nodes.map((node, index) => {
      const [old, form] = [this.#blocks[index], JSON.stringify(node)];
      if (old?.form === form) return old;
      const element = build(view(node, this.#source));
      if (old) old.element.replaceWith(element);
      else this.append(element);
      return { form, element };
    });
    for (const old of this.#blocks.slice(blocks.length)) old.element.remove();
    [this.#blocks, this.#formatted] = [blocks, text];
    this.#drawTail();
  }

  // What has come since the last tree goes on from its last words.
  #drawTail() {
    const [{ text, isDocument }, tail] = [this.#source, this.#tail];
    const isWhole = text === this.#formatted;
    this.dataset.state = isWhole ? "formatted" : "plain";
    this.classList.toggle("document", Boolean(isDocument));
    if (isWhole) return tail.remove();
    const rest = text.slice(this.#formatted.trimEnd().length);
    if (markedProse.finds(rest)) tail.replaceChildren(build(h("span", markedProse(rest))));
    else if (tail.firstChild instanceof Text && rest.startsWith(tail.firstChild.data)) tail.firstChild.appendData(rest.slice(tail.firstChild.length));
    else tail.textContent = rest;
    tail.className = "tail";
    if (tail.parentNode) return;
    let parent = this;
    while (parent.lastChild?.matches?.("p, ul, ol, li, blockquote, pre, pre > code, .heading")) parent = parent.lastChild;
    parent.append(tail);
  }
}

customElements.define("fumehood-prose", Prose);

// Only what is named here is made, whatever the tree holds.
function view(node, options, marked = markedProse) {
  if (typeof node === "string") return marked(node);
  const { tag } = node;
  const children = node.children.map((child) => view(child, options, tag === "code" || tag === "pre" ? markedCode : marked));
  const scrolls = { tabIndex: 0, role: "group" };
  if (AS_THEY_ARE.has(tag)) return h(tag, children);
  // They rank below the page's own headings.
  if (/^h[1-6]$/.test(tag)) return h(`h${Math.min(6, Number(tag[1]) + 1)}.heading`, { "data-level": tag[1] }, children);
  if (tag === "ol") return h("ol", { start: node.start ?? 1 }, children);
  if (tag === "th" || tag === "td") return h(tag, { "data-align": node.align }, children);
  if (tag === "table") return h(".scrolls", { ...scrolls, "aria-label": "Table" }, h("table", children));
  if (tag === "pre") return h("pre", h("code", children));
  if (tag === "code") return h("code", children);
  if (tag === "a" || tag === "img") return link(node, children, options);
  return h("span", { "data-kind": node.kind }, children);
}

const wordsOf = (node) => (typeof node === "string" ? node : node.children.map(wordsOf).join(""));

// An image is a link to it: loading one would tell its host whatever the agent put in the address.
function link(node, children, { fileHref, folder = "" }) {
  const label = node.tag === "img" ? ["Image", children.length > 0 && ": ", children] : children;
  const words = wordsOf(node);
  const leadsTo = (address, ...same) => ![address, ...same].includes(words) && h("span.address", " (", markedCode(address), ")");
  const url = parsed(node.href);
  if (url && ["https:", "http:", "mailto:"].includes(url.protocol)) {
    // The host is always whole, and in its ASCII form. A login before it could pass for one.
    url.username = url.password = "";
    const rest = (url.pathname + url.search + url.hash).replace(/^\/$/, "");
    const address = url.host + (rest.length > MAX_ADDRESS ? `${rest.slice(0, MAX_ADDRESS)}…` : rest);
    const anchor = h("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer nofollow" }, label);
    return [anchor, leadsTo(address, url.href, url.href.replace(/\/$/, ""))];
  }
  const path = fileHref && workspacePath(node.href, folder);
  return path ? [h("a", { href: fileHref(path) }, label), leadsTo(path)] : [label, node.href && leadsTo(node.href)];
}

function workspacePath(href, folder) {
  const start = `file:///workspace/${folder.split("/").map(encodeURIComponent).join("/")}`;
  const url = !href.startsWith("#") && parsed(href.replace(/(:\d+)+$/, ""), start);
  if (!url || !url.href.startsWith("file:///workspace/")) return null;
  try {
    return decodeURIComponent(url.pathname.slice("/workspace/".length)).replace(/\/$/, "");
  } catch {
    return null;
  }
}

const parsed = (href, base) => (URL.canParse(href, base) ? new URL(href, base) : null);
