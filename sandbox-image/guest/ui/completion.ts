// Extensions' autocomplete providers, stacked on the host's suggestions.

import type { Foreign } from "../extensions/types.ts";
import type { Complete, Completion } from "../messages/ui.ts";

interface Item {
  value: string;
  label: string;
  description?: string;
}

export type ProviderFactory = (current: Foreign) => Foreign;

export const stack = (factories: ProviderFactory[], base: unknown): Foreign =>
  factories.reduce((current, wrap) => wrap(current), base);

/** The bottom of the stack: it suggests what the host did, and applies an item by replacing its prefix. */
export function hostProvider(typed: string[] = [], builtin: Completion[] = []) {
  const items = builtin.map(({ label, description, replacement }) => ({ value: replacement, label, description }));
  return {
    getSuggestions: () =>
      Promise.resolve(items.length ? { items, prefix: typed.slice(builtin[0].start).join("") } : null),
    applyCompletion(lines: string[], cursorLine: number, cursorCol: number, item: Item, prefix: string) {
      const start = lines[cursorLine].slice(0, cursorCol - prefix.length) + item.value;
      return {
        lines: lines.with(cursorLine, start + lines[cursorLine].slice(cursorCol)),
        cursorLine,
        cursorCol: start.length,
      };
    },
    shouldTriggerFileCompletion: () => true,
  };
}

export async function complete(
  factories: ProviderFactory[],
  request: Complete,
  signal: AbortSignal,
): Promise<Completion[]> {
  const characters = [...request.text];
  const typed = characters.slice(0, request.cursor);
  const provider = stack(factories, hostProvider(typed, request.builtin));
  const before = typed.join("").split("\n");
  const cursor = [request.text.split("\n"), before.length - 1, before.at(-1)!.length];
  const found = await provider.getSuggestions(...cursor, { signal, force: request.asked });
  return (found?.items ?? []).slice(0, 100).map((item: Item) => {
    const after = [...provider.applyCompletion(...cursor, item, found.prefix).lines.join("\n")];
    // The change is sent as one replacement that ends where the text after the cursor begins.
    let kept = characters.length - request.cursor;
    while (kept > 0 && after.slice(-kept).join("") !== characters.slice(-kept).join("")) kept--;
    const changed = after.slice(0, after.length - kept);
    const differs = typed.findIndex((character, index) => character !== changed[index]);
    const start = differs < 0 ? typed.length : differs;
    const replacement = changed.slice(start).join("");
    return {
      label: String(item.label),
      description: item.description ?? "",
      start,
      end: characters.length - kept,
      replacement,
    };
  });
}
