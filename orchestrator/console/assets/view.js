// A view describes the page, and drawing changes only what differs, so focus, selection, scroll and typed text stay.
// Every string becomes a text node: nothing that an agent or a user wrote is parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";
const NOT_SET = new Set(["key", "class", "oncreate"]);
const TYPED = new Set(["value", "checked"]);
const mounts = new Map();
const rendered = new WeakMap();
const handlers = new WeakMap();
let created = [];
let nextDraw = null;

class Description {
  constructor(fields) {
    Object.assign(this, fields);
  }
}

export function h(spec, ...children) {
  const props = children[0]?.constructor === Object ? children.shift() : {};
  return new Description({ spec, key: props.key, props, children });
}

// Drawn again only when one of `deps` changes.
export const memo = (key, deps, view) => new Description({ spec: memo, key, deps, view });

// Keeps `container` showing what `view` returns.
export function mount(container, view) {
  mounts.set(container, view);
  redraw();
  return () => mounts.delete(container);
}

export function render(container, content) {
  rendered.set(container, patchChildren(container, rendered.get(container), content));
  announce();
}

export function build(description) {
  const { node } = patch(null, description, false);
  queueMicrotask(announce);
  return node;
}

export function drawn() {
  // A hidden tab has no frames.
  nextDraw ??= new Promise((resolve) => (document.hidden ? setTimeout(resolve) : requestAnimationFrame(resolve))).then(draw);
  return nextDraw;
}

export const redraw = () => void drawn();
export const focus = (selector, options) => drawn().then(() => document.querySelector(selector)?.focus(options));

function draw() {
  nextDraw = null;
  const focused = document.activeElement;
  for (const [container, view] of mounts) render(container, view());
  // A node that is moved loses the focus.
  if (document.activeElement === document.body && focused?.isConnected) focused.focus({ preventScroll: true });
}

function announce() {
  const calls = created;
  created = [];
  for (const call of calls) call();
}

// Each child is named by its key or else its place, so one that comes or goes does not disturb the rest.
function name(content, place, into) {
  if (Array.isArray(content)) content.forEach((child, index) => name(child, `${place}.${child?.key == null ? index : `#${child.key}`}`, into));
  else if (content || content === 0) into.set(into.has(place) ? `${place}:${into.size}` : place, content);
  return into;
}

function patchChildren(parent, before = new Map(), content) {
  const inSvg = parent.namespaceURI === SVG;
  const after = name(content, "", new Map());
  for (const [place, child] of after) after.set(place, patch(before.get(place), child, inSvg));
  for (const [place, { node }] of before) if (after.get(place)?.node !== node && node.parentNode === parent) node.remove();
  let next = parent.firstChild;
  for (const { node } of after.values()) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  return after;
}

function patch(old, wanted, inSvg) {
  if (wanted instanceof Node) return { node: wanted };
  if (!(wanted instanceof Description)) return patchText(old, String(wanted));
  if (old?.spec !== wanted.spec) old = null;
  if (wanted.spec !== memo) return patchElement(old, wanted, inSvg);
  if (old?.deps.length === wanted.deps.length && old.deps.every((dep, index) => dep === wanted.deps[index])) return old;
  const inner = patch(old?.inner, wanted.view(), inSvg);
  return { spec: memo, deps: wanted.deps, inner, node: inner.node };
}

function patchText(old, text) {
  if (old?.text === undefined) return { text, node: new Text(text) };
  // Appending keeps a selection in text that grows.
  if (text.length > old.text.length && text.startsWith(old.text)) old.node.appendData(text.slice(old.text.length));
  else if (text !== old.text) old.node.data = text;
  return { text, node: old.node };
}

function patchElement(old, { spec, props, children }, inSvg) {
  const [tag, ...classes] = spec.split(".");
  const node = old?.node ?? (inSvg || tag === "svg" ? document.createElementNS(SVG, tag) : document.createElement(tag || "div"));
  const had = old?.props ?? {};
  if (old ? had.class !== props.class : classes.length || props.class) node.setAttribute("class", [...classes, props.class || ""].join(" ").trim());
  for (const prop in had) if (!(prop in props)) set(node, prop, undefined, had[prop]);
  for (const prop in props) if (props[prop] !== had[prop]) set(node, prop, props[prop], had[prop]);
  const placed = patchChildren(node, old?.children, children);
  // These are compared with the page, where the user changes them, and last, since a select needs its options.
  if (props.value != null && String(node.value) !== String(props.value)) node.value = props.value;
  if (props.checked != null) node.checked = props.checked;
  if (!old && props.oncreate) created.push(() => props.oncreate(node));
  return { spec, props, children: placed, node };
}

function set(node, prop, value, old) {
  if (NOT_SET.has(prop)) return;
  // An option or a bar has a value too, which no user changes.
  if (TYPED.has(prop) && node.matches("input, select, textarea")) return;
  if (prop.startsWith("on")) listen(node, prop.slice(2), value);
  else if (prop === "style") for (const each in { ...old, ...value }) node.style.setProperty(each, value?.[each] ?? "");
  else if (prop.includes("-") || prop === "role" || node.namespaceURI === SVG) {
    if (value == null) node.removeAttribute(prop);
    else node.setAttribute(prop, value);
  } else if (value != null || typeof node[prop] === "boolean" || prop.startsWith("aria")) node[prop] = value;
  else node.removeAttribute(prop.toLowerCase());
}

function listen(node, type, handler) {
  if (!handlers.has(node)) handlers.set(node, {});
  handlers.get(node)[type] = handler || null;
  node.addEventListener(type, handle);
}

function handle(event) {
  handlers.get(event.currentTarget)[event.type]?.(event);
  redraw();
}
