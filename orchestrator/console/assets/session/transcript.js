// The turns of a session, for its page and for a share link.

import { approvalView } from "../approval.js";
import { ago, plain } from "../format.js";
import { prose } from "../review/prose.js";
import { badge, empty, facts, icon, note } from "../ui.js";
import { h, memo } from "../view.js";
import { endingNote, remarks } from "./endings.js";
import { denial, reasoning, toolCall } from "./steps.js";

const ASKS = /^(mcp[\W_]+)?(fumehood[\W_]+)?ask_user$/;
const choices = new WeakMap();

// `reader` is `{mayContinue, fileHref(path), footer(turn, state), question(turn)}`, each of which may be left out.
export function transcript(turns, reader = {}) {
  const draw = (turn, index) => {
    const isLast = index === turns.length - 1;
    const deps = [turn, turn.version, index, isLast, reader.mayContinue, Math.floor(Date.now() / 60_000)];
    // The last has forms and clocks, which change without it.
    return memo(turn.id, isLast ? [{}] : deps, () => turnView(turn, turns[index - 1], { ...reader, number: index + 1, isLast }));
  };
  return h(".transcript", turns.length ? turns.map(draw) : empty("No turns", "They were deleted, or not stored."));
}

function turnView(turn, before, reader) {
  const { response, items } = turn;
  const placed = new Set(items.flatMap((item) => item.fumehood_denials ?? []).map((each) => JSON.stringify(each)));
  const state = badge(turn.question && !reader.isLast ? "asked" : turn.state);
  const waiting = turn.steers.filter(({ id }) => !items.some((item) => item.id === id));
  return h("article.turn", { "aria-label": `Turn ${reader.number}` },
    prompt(turn, before),
    h(".items", itemViews(turn, reader), waiting.map(({ input, user }) => steer(input, user, "Waiting to join"))),
    !turn.isRunning && [
      response.metadata?.fumehood_denials?.filter((each) => !placed.has(JSON.stringify(each))).map(denial),
      remarks(response),
      endingNote(response, reader.isLast && reader.mayContinue),
      h("footer", reader.footer?.(turn, state) ?? facts(state)),
    ],
  );
}

function prompt({ user, sender, begun_by: begunBy, created_at: at, attachments = [], response }, before) {
  const renamed = response.metadata?.fumehood_renamed_files ?? [];
  const verb = { task: "sent a task", answer: "answered", resume: "resumed the task" }[begunBy];
  const isSecret = begunBy === "answer" && before?.question?.kind === "secret";
  const text = isSecret ? "A secret, which is not shown." : begunBy === "answer" ? answerOf(user, before?.question) : user;
  return h(".prompt",
    h("p.by", h("b", sender ?? "The user"), ` ${verb} `, ago(at)),
    text && h(".user", text),
    attachments.length > 0 && h("ul.attached", attachments.map((name) => h("li", icon("file"), plain(name)))),
    renamed.map(({ filename, path }) => note("info", plain(`${filename} was already there, so this one is saved as ${path}.`))),
  );
}

// The server tells the agent an option's id and its label. A person chose the label.
function answerOf(told, question) {
  const text = told.replace(/^The user answered: /, "");
  return question?.options?.find(({ id, label }) => text === id || text === `${id} (${label})`)?.label ?? text;
}

function itemViews(turn, reader) {
  const { items, isRunning, question } = turn;
  const [calls, results] = [new Map(), new Map()];
  for (const item of items) {
    if (item.type === "function_call") calls.set(item.call_id, item);
    if (item.type === "function_call_output") results.set(calls.get(item.call_id) ?? item, item);
  }
  return items.map((item, index) => {
    const shown = choiceFor(turn, index);
    const result = results.get(item);
    const once = (view, ...deps) => memo(index, [item, shown.isOpen, shown.isWhole, ...deps], () => h(".item", view()));
    switch (item.type) {
      case "message": {
        // For the sake of other clients, the server repeats a question as a message.
        const isEcho = items[index + 1] === question && question && textOf(item.content).startsWith(question.prompt);
        const growing = isRunning && item.status === "in_progress";
        return !isEcho && textOf(item.content) && once(() => h(".message", prose(textOf(item.content), { growing, fileHref: reader.fileHref })), growing);
      }
      case "reasoning":
        return textOf(item.summary) && once(() => reasoning(textOf(item.summary), shown));
      case "function_call": {
        if (item.status === "in_progress" || (ASKS.test(item.name) && (question || isRunning))) return null;
        const now = isRunning && !result ? Math.floor(Date.now() / 1000) * 1000 : 0;
        return once(() => toolCall(item, result, { isRunning, shown, now }), result, isRunning, now);
      }
      case "function_call_output":
        return result && once(() => toolCall({ name: "Result", arguments: "" }, result, { shown }));
      case "fumehood_approval_request":
        return h(".item", { key: index }, approvalView(item, reader.mayContinue && isRunning));
      case "input_request":
        return h(".item", { key: index }, questionView(item, reader.isLast && reader.question?.(turn)));
      default:
        return Object.hasOwn(NOTES, item.type) && once(() => NOTES[item.type](item));
    }
  });
}

const NOTES = {
  fumehood_wait: ({ status, message }) =>
    h(".note.wait", icon("clock"), h("p", h("b", status === "in_progress" ? "Waiting for the provider. " : "Waited for the provider. "), plain(message ?? ""))),
  fumehood_steer: ({ text, user, status }) => steer(text, user, status === "incomplete" && "Not delivered"),
  fumehood_correction: ({ violations }) =>
    note("warning", h("b", "The answer did not have the form that was asked for, so the agent was asked again. "), plain(violations[0]?.message ?? "")),
};

const textOf = (parts) => parts.map((part) => part.text).join("");

const steer = (text, user, state) => h(".prompt.steer", h("p.by", h("b", user ?? "The user"), " steered ", state && badge("pending", state)), h(".user", text));

function questionView({ prompt, options }, form) {
  const offered = options && h("p.muted", plain(options.map(({ label }) => label).join(" · ")));
  return h("section.question", { "aria-label": "Question", class: form ? "open" : null }, h("p.by", "The agent asks"), h("p.asked", prompt), form || offered);
}

// What the reader has opened belongs to the turn's state.
function choiceFor(turn, index) {
  if (!choices.has(turn)) choices.set(turn, []);
  return (choices.get(turn)[index] ??= {
    set(changes) {
      Object.assign(this, changes);
      turn.version++;
    },
  });
}
