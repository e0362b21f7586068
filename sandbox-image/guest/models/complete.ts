// A model's answer through the host, as Pi's message and as Pi's event stream.

import { describe } from "../extensions/host.ts";
import { library } from "../extensions/libraries.ts";
import type { Foreign } from "../extensions/types.ts";
import type { CallBack, Piece } from "../messages/models.ts";
import { StreamedArguments } from "./arguments.ts";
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

/** The callbacks of the calls that are running, by id. */
const running = new Map<number, (name: string, argument: unknown) => Promise<Foreign>>();

export async function callBack({ id, name, argument }: CallBack): Promise<Foreign> {
  return await running.get(id)?.(name, argument) ?? null;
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
    hooks: { payload: !!options.onPayload, response: !!options.onResponse, event: !!options.onProviderStreamEvent },
  };
  let [own, thrown]: [number, unknown] = [0, undefined];
  const runCallback = (name: string, argument: unknown) =>
    Promise.try(() => options[name](argument, model))
      // A payload may have been changed in place.
      .then(
        (returned) => name === "onPayload" ? returned ?? argument : null,
        (error) => Promise.reject(thrown = error),
      );
  try {
    const message = (id: number) => (running.set(own = id, runCallback), { type: "complete" as const, id, ...call });
    const answer = await askInPieces(message, onPiece, options.signal);
    return thrown ? { ...answer, stopReason: "error", errorMessage: describe(thrown) } : answer;
  } catch (error) {
    return {
      ...pending(model),
      stopReason: options.signal?.aborted ? "aborted" : "error",
      errorMessage: describe(error),
    };
  } finally {
    running.delete(own);
  }
}

export function stream(model: Foreign, context: Foreign, options?: Foreign): Foreign {
  const events = library("pi-ai").createAssistantMessageEventStream();
  const [partial, streamed] = [pending(model), new StreamedArguments()];
  const onPiece = (piece: Foreign) => {
    const { event, block } = piece;
    if (block) partial.content[event.contentIndex] = block;
    if (event.type === "text_delta") partial.content[event.contentIndex].text += event.delta;
    if (event.type === "thinking_delta") partial.content[event.contentIndex].thinking += event.delta;
    streamed.follow(event, partial);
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
