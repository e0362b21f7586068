// The `context` of `turn_end` and `agent_before_settle`: what the model would see with the drafted entries added.
// It is worked out here, and only if a handler reads it, so that a turn costs no copy of the transcript.

import { library } from "./libraries.ts";
import type { Foreign } from "./types.ts";
import { session } from "./session.ts";

export function boundaryPreview(event: Foreign): void {
  let preview: object | undefined;
  Object.defineProperties(event, {
    context: { configurable: true, enumerable: true, get: () => preview ??= project(event) },
    pendingMessages: { enumerable: false },
  });
}

function project({ entries: drafts, pendingMessages }: Foreign): object {
  const { buildSessionProjection, convertToLlm } = library("pi-coding-agent");
  const entries = session.branch();
  for (const [index, draft] of drafts.entries()) {
    const id = `draft-${index}`;
    const place = { id, parentId: entries.at(-1)?.id ?? null, timestamp: new Date().toISOString() };
    const kept = draft.type === "compaction" ? { firstKeptEntryId: draft.firstKeptEntryId ?? id, tokensBefore: 0 } : {};
    entries.push({ ...draft, ...kept, ...place });
  }
  const projection = buildSessionProjection(entries, entries.at(-1)?.id ?? null);
  const llmMessages: { role: string }[] = convertToLlm(projection.messages);
  const awaitsAnswer = llmMessages.some(({ role }) => role !== "system") && llmMessages.at(-1)?.role !== "assistant";
  return {
    contextEntries: projection.entries,
    contextMessages: projection.messages,
    llmMessages,
    pendingMessages,
    canContinue: awaitsAnswer || pendingMessages.length > 0,
  };
}
