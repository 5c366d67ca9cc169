// Modal dialogs. The browser keeps the focus inside one, closes it on Escape, and gives the focus back.

import { button, icon } from "./ui.js";
import { h, mount, render } from "./view.js";

export function openDialog(title, view) {
  const dialog = document.body.appendChild(Object.assign(document.createElement("dialog"), { ariaLabel: title }));
  let result;

  function close(value) {
    result = value;
    dialog.close();
  }

  // Last in the order, so that the first field has the focus.
  const whole = () => h(".stack", h("h2", title), view(close), button(icon("cross"), () => close(), "quiet close", { "aria-label": "Close" }));
  const unmount = mount(dialog, whole);
  render(dialog, whole());
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      unmount();
      dialog.remove();
      resolve(result);
    };
  });
}

export const closeDialogs = () => document.querySelectorAll("dialog").forEach((dialog) => dialog.close());

export async function confirmed({ title, text, verb, danger = false }) {
  const view = (close) => [
    h("p", text),
    h(".controls.end", button("Cancel", () => close(false)), button(verb, () => close(true), danger ? "primary danger" : "primary")),
  ];
  return Boolean(await openDialog(title, view));
}
