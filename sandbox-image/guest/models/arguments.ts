// A tool call's arguments while they stream. The host sends the raw pieces, and they are parsed only if somebody looks.

import { library } from "../extensions/libraries.ts";
import type { Foreign } from "../extensions/types.ts";

/** The JSON so far of one answer's open calls. */
export class StreamedArguments {
  readonly #texts = new Map<number, string>();

  /** Takes one of Pi's stream events, and fills the open calls of `message` in. */
  follow({ type, contentIndex, delta }: Foreign, message: Foreign): void {
    if (type?.endsWith("_start") || type === "toolcall_end") this.#texts.delete(contentIndex);
    if (type === "toolcall_delta") this.#texts.set(contentIndex, (this.#texts.get(contentIndex) ?? "") + delta);
    for (const [index, text] of this.#texts) {
      const block = message.content[index];
      if (block?.type !== "toolCall") continue;
      const get = () => library("pi-ai").parseStreamingJson(text);
      Object.defineProperty(block, "arguments", { get, enumerable: true, configurable: true });
    }
  }
}
