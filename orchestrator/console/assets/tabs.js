// What the console's tabs tell each other: "changed", "key-changed", "signed-out" and "streaming". A word carries no data.

const channel = new BroadcastChannel(`fumehood ${new URL("..", import.meta.url)}`);
const words = new EventTarget();

channel.onmessage = ({ data }) => words.dispatchEvent(new Event(data));

export const tellOthers = (word) => channel.postMessage(word);
export const hear = (word, listener, options) => words.addEventListener(word, listener, options);

export function tellAll(word) {
  tellOthers(word);
  words.dispatchEvent(new Event(word));
}
