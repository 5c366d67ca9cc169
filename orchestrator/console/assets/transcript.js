// One turn on the page, built from a response's items or from its events.

import { approvalView } from "./approval.js";
import { button, fill, h, plain } from "./dom.js";
import { prose } from "./prose.js";

const MAX_SHOWN = 20_000;
const WAITS = ["fumehood_wait", "fumehood_approval_request"];

export const turnFrame = (userText, ...rest) =>
  h("article.turn", userText && h(".user", h("span.visually-hidden", "Task: "), userText), rest);

export const steerView = (text, hasJoined = true) =>
  h(".user", h("b", hasJoined ? "Steered: " : "Not delivered: "), text);

export class TurnView {
  constructor(userText, mayDecide) {
    this.mayDecide = mayDecide;
    this.items = h(".items");
    this.footer = h("footer");
    this.node = turnFrame(userText, this.items, this.footer);
    this.nodes = new Map();
    this.calls = new Map();
    this.growing = new Map();
  }

  apply(event) {
    const index = event.output_index;
    if (event.type === "response.output_item.done") this.show(index, event.item);
    if (event.type === "response.output_item.added" && WAITS.includes(event.item.type)) this.show(index, event.item);
    if (event.type !== "response.output_text.delta") return;
    if (!this.growing.has(index)) {
      this.growing.set(index, new Text());
      this.place(index, h(".message", h("p", this.growing.get(index))));
    }
    this.growing.get(index).appendData(event.delta);
  }

  show(index, item) {
    const textOf = (parts) => parts.map((part) => part.text).join("");
    if (item.type === "message") this.place(index, h(".message", prose(textOf(item.content))));
    if (item.type === "reasoning" && textOf(item.summary)) {
      this.place(index, h("details.step", h("summary", h("b", "Reasoning")), clipped(textOf(item.summary))));
    }
    if (item.type === "fumehood_wait") {
      const lead = item.status === "in_progress" ? "Waiting to try again." : "Waited for the provider.";
      this.place(index, h("p.note", { role: "status" }, `${lead} ${item.message}`));
    }
    if (item.type === "fumehood_approval_request") this.place(index, approvalView(item, this.mayDecide));
    if (item.type === "fumehood_steer") this.place(index, steerView(item.text, item.status === "completed"));
    if (item.type === "function_call") this.calls.set(item.call_id, this.place(index, toolCall(item)));
    if (item.type === "function_call_output") {
      (this.calls.get(item.call_id) ?? this.items).append(toolOutput(item.output));
    }
  }

  place(index, node) {
    if (this.nodes.has(index)) this.nodes.get(index).replaceWith(node);
    else this.items.append(node);
    this.nodes.set(index, node);
    return node;
  }
}

export function toolCall(call) {
  let [gist, whole] = [call.arguments, call.arguments];
  try {
    const parsed = JSON.parse(call.arguments);
    gist = [parsed.command, parsed.cmd, parsed.file_path, gist].find((value) => typeof value === "string");
    const line = ([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value, null, 2)}`;
    if (parsed.constructor === Object) whole = Object.entries(parsed).map(line).join("\n");
  } catch {
    // Some tools take free text.
  }
  const summary = h("summary", h("b", plain(call.name)), h("code", plain(gist.slice(0, 200).replace(/\s+/g, " "))));
  return h("details.step", summary, clipped(whole), call.output !== undefined && toolOutput(call.output));
}

const toolOutput = (text) => h(".output", clipped(text || "(no output)"));

function clipped(text) {
  const block = h("pre", { tabIndex: 0 }, text.slice(0, MAX_SHOWN));
  if (text.length > MAX_SHOWN) block.append("\n", button("Show the rest", () => fill(block, text).focus()));
  return block;
}

// A session can hold more files than a page should draw at once.
export function paged(entries, draw, step = 100) {
  const list = h("ul.rows");
  const more = button("Show more", add, "quiet");
  function add() {
    list.append(...entries.slice(list.children.length, list.children.length + step).map((each) => h("li", draw(each))));
    more.hidden = list.children.length === entries.length;
  }
  add();
  return [list, more];
}
