// A model's answer through the host, as Pi's message and as Pi's event stream.

import { describe } from "../extensions/host.ts";
import { library } from "../extensions/libraries.ts";
import type { Foreign } from "../extensions/types.ts";
import type { Piece } from "../messages/models.ts";
import { askInPieces, callOptions } from "./host.ts";

function pending({ api, provider, id }: Foreign): Foreign {
  const zero = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const usage = { ...zero, totalTokens: 0, cost: { ...zero, total: 0 } };
  return {
    role: "assistant",
    content: [],
    api,
    provider,
    model: id,
    usage,
    stopReason: "pending",
    timestamp: Date.now(),
  };
}

/** As in Pi, a failure is a message too. */
export async function complete(model: Foreign, context: Foreign, options: Foreign = {}, onPiece = (_: Piece) => {}) {
  const { systemPrompt, tools, messages } = context;
  const system = systemPrompt || tools?.length
    ? [{ role: "system", content: systemPrompt ?? "", toolsAdded: tools }]
    : [];
  const call = {
    provider: model.provider,
    model: model.id,
    messages: [...system, ...messages],
    options: callOptions(options),
  };
  try {
    return await askInPieces((id) => ({ type: "complete", id, ...call }), onPiece, options.signal);
  } catch (error) {
    return {
      ...pending(model),
      stopReason: options.signal?.aborted ? "aborted" : "error",
      errorMessage: describe(error),
    };
  }
}

export function stream(model: Foreign, context: Foreign, options?: Foreign): Foreign {
  const events = library("pi-ai").createAssistantMessageEventStream();
  const partial = pending(model);
  const onPiece = (piece: Foreign) => {
    const { event, block } = piece;
    if (block) partial.content[event.contentIndex] = block;
    if (event.type === "text_delta") partial.content[event.contentIndex].text += event.delta;
    if (event.type === "thinking_delta") partial.content[event.contentIndex].thinking += event.delta;
    events.push({ ...event, partial });
  };
  void complete(model, context, options, onPiece).then((message) => {
    const reason = message.stopReason;
    const failed = reason === "error" || reason === "aborted";
    events.push(failed ? { type: "error", reason, error: message } : { type: "done", reason, message });
    events.end();
  });
  return events;
}
