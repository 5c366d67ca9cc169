// What an agent did on its way: a tool call with its result, or its reasoning. Each is one line that opens.

import { duration, plain, plural, visible } from "../format.js";
import { button, icon, note } from "../ui.js";
import { h } from "../view.js";

const MAX_SHOWN = 20_000;
const GISTS = ["command", "cmd", "file_path", "filePath", "path", "pattern", "query", "url", "summary", "description"];
const STATES = { running: ["spinner", "Running"], done: ["check", "Done"], failed: ["cross", "Failed"], denied: ["stopped", "Not approved"], cut: ["stopped", "No result"] };

// `shown` is the reader's choice for this step: `{isOpen, isWhole}`. What is closed is not built.
function step(shown, summary, body, props) {
  const ontoggle = ({ target }) => shown.set({ isOpen: target.open });
  return h("details.step", { ...props, ontoggle }, h("summary", summary), shown.isOpen && body());
}

export function toolCall(call, result, { isRunning, shown, now }) {
  const { gist, whole } = argumentsOf(call.arguments);
  const state = stateOf(result, isRunning);
  const [symbol, word] = STATES[state];
  const seconds = ((state === "running" ? now : result?.fumehood_at) - call.fumehood_at) / 1000;
  const summary = [
    h(".step-line", icon(symbol), h("b.truncate", plain(call.name)), h("code.truncate", oneLine(gist)),
      h("span.step-state", { class: state === "done" ? "visually-hidden" : null }, word),
      Number.isFinite(seconds) && h("small.took", duration(result ? seconds : Math.floor(seconds))),
      icon("chevron")),
    result && !shown.isOpen && glance(result.output),
  ];
  const body = () => [clipped(visible(whole), shown, "Input"), result && h(".output", clipped(result.output || "(no output)", shown, "Output"))];
  return [step(shown, summary, body, { "data-state": state }), result?.fumehood_denials?.map(denial)];
}

export function reasoning(text, shown) {
  const summary = h(".step-line", icon("thought"), h("b", "Reasoning"), h("span.truncate", oneLine(text)), icon("chevron"));
  return step(shown, summary, () => h(".thought", clipped(text, shown, "Reasoning")));
}

export function denial({ target, reason, allow_with: lines }) {
  const how = lines && h("details", h("summary", "How the operator can allow it"), h("pre", { tabIndex: 0 }, lines));
  return note("warning", h("b", "Denied. "), plain(reason || target || "The gateway refused a request."), how);
}

function stateOf(result, isRunning) {
  if (!result) return isRunning ? "running" : "cut";
  if (!result.fumehood_failed) return "done";
  return result.output.startsWith("Fumehood: this call was not run") ? "denied" : "failed";
}

function argumentsOf(text) {
  try {
    const parsed = JSON.parse(text);
    const line = ([name, value]) => `${name}: ${typeof value === "string" ? value : JSON.stringify(value, null, 2)}`;
    if (Object.getPrototypeOf(parsed) === Object.prototype) {
      const whole = Object.entries(parsed).map(line).join("\n");
      return { whole, gist: GISTS.map((name) => parsed[name]).find((value) => typeof value === "string") ?? whole };
    }
  } catch {
    // Some tools take free text.
  }
  return { gist: text, whole: text };
}

const oneLine = (text) => plain(text.slice(0, 300).replace(/\s+/g, " "));
const withoutColours = (text) => text.replace(/\x1b\[[\d;]*[mK]/g, "");

// The end of an output is where a command says how it went.
function glance(output) {
  const text = output.trimEnd();
  let lines = 1;
  for (let at = -1; (at = text.indexOf("\n", at + 1)) >= 0; ) lines++;
  const last = withoutColours(text.slice(text.lastIndexOf("\n") + 1).slice(0, 1000));
  return text && h(".glance", h("code.truncate", oneLine(last)), lines > 1 && h("small", plural(lines, "line")));
}

function clipped(text, shown, label) {
  const isCut = text.length > MAX_SHOWN && !shown.isWhole;
  const showRest = ({ currentTarget }) => (currentTarget.parentElement.focus({ preventScroll: true }), shown.set({ isWhole: true }));
  return h("pre", { tabIndex: 0, role: "group", "aria-label": label },
    withoutColours(isCut ? text.slice(0, MAX_SHOWN) : text), isCut && ["\n", button("Show the rest", showRest, "small")]);
}
