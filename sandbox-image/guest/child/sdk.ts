// Pi's SDK for a Node program that an extension starts. The guest makes its model calls and runs its built-in tools.

import { addProviders, toolFactories } from "../extensions/sdk.ts";
import type { Foreign } from "../extensions/types.ts";
import { Channel, type Errand, type Outcome, SOCKET } from "./channel.ts";

const { process } = globalThis as Foreign;
const LIBRARIES = "/opt/picket/node_modules/@earendil-works";
const pi = await import(`${LIBRARIES}/pi-coding-agent/dist/bundle/index.js`);
const { createAssistantMessageEventStream } = await import(`${LIBRARIES}/pi-ai/dist/utils/event-stream.js`);

async function ask(errand: Errand, signal?: AbortSignal, onUpdate?: (update: unknown) => void): Promise<Foreign> {
  const socket = process.getBuiltinModule("net").connect({ path: SOCKET.path, signal });
  const guest = new Channel<Outcome, Errand>(process.getBuiltinModule("stream").Duplex.toWeb(socket));
  await guest.send(errand);
  for await (const told of guest.values()) {
    if ("error" in told) throw new Error(told.error);
    if ("result" in told) return told.result;
    onUpdate?.(told.update);
  }
  throw new Error("The zone's extensions have stopped.");
}

function create(factory: string, cwd: string, options: Foreign = {}): Foreign {
  const tool = pi[factory](cwd, options);
  if (options.operations) return tool;
  if (options.spawnHook) throw new Error("Picket lacks spawnHook in a program that an extension starts.");
  const execute = (id: string, args: object, signal?: AbortSignal, onUpdate?: Foreign) =>
    ask({ errand: "tool", factory, cwd, options, id, args }, signal, onUpdate);
  return { ...tool, execute };
}

/** The answer comes in one piece. */
function stream(model: Foreign, context: object, { signal, ...options }: Foreign = {}): Foreign {
  const events = createAssistantMessageEventStream();
  const failure = (error: Error) => {
    const zero = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
    const usage = { ...zero, totalTokens: 0, cost: { ...zero, total: 0 } };
    const origin = { api: model.api, provider: model.provider, model: model.id, timestamp: Date.now() };
    const stopReason = signal?.aborted ? "aborted" : "error";
    return { role: "assistant", content: [], ...origin, usage, stopReason, errorMessage: error.message };
  };
  void ask({ errand: "complete", model, context, options }, signal).catch(failure).then((message) => {
    const reason = message.stopReason;
    const failed = reason === "error" || reason === "aborted";
    events.push(failed ? { type: "error", reason, error: message } : { type: "done", reason, message });
    events.end();
  });
  return events;
}

addProviders(pi.ModelRuntime, () => ask({ errand: "providers" }), stream);

export const tools = toolFactories(() => pi, create, () => process.cwd());
