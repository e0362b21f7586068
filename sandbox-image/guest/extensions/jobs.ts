// Runs the extension code that the host asks for.

import type { Job } from "../messages/extension.ts";
import { messageCalls } from "./api.ts";
import { commandContext, context, toolContext } from "./context.ts";
import { emit } from "./events.ts";
import { current, type Loaded } from "./generation.ts";
import { call, callbacks, locate, progress, report } from "./host.ts";
import { peek } from "./mirror.ts";
import type { Foreign } from "./types.ts";
import { runOperations } from "./shell.ts";

export async function run(id: number, job: Job, signal: AbortSignal): Promise<Foreign> {
  const onUpdate = (update: unknown) => progress(id, update);
  switch (job.type) {
    case "event":
      return emit(job.event, job.turn, signal);
    case "prepareArguments":
      return registered(job, "tools").prepareArguments(job.arguments);
    case "prepareLoadout":
      return registered(job, "tools").prepareLoadout(loadout()) ?? null;
    case "directCallError":
      return registered(job, "tools").directCallError(job.called, loadout()) ?? null;
    case "tool": {
      const ctx = toolContext(current.extension(job.extension), job.callId, signal);
      const result = await registered(job, "tools").execute(job.callId, job.arguments, signal, onUpdate, ctx);
      if (typeof result !== "object" || result === null) throw new Error(`The tool ${job.name} returned no result.`);
      return { ...result, content: result.content ?? [] };
    }
    case "command": {
      const extension = current.extension(job.extension);
      const result = await Promise.try(() =>
        registered(job, "commands").handler(job.arguments, commandContext(extension))
      )
        .catch((error) => Promise.reject(new Error(locate(error))));
      if (result?.messages?.length) await sendReturned(extension, result.messages);
      return null;
    }
    case "complete":
      return registered(job, "commands").getArgumentCompletions(job.prefix);
    case "flags":
      return runFlagHandlers();
    case "callback":
      return void await callbacks.run(job.callback);
    case "shell":
      return runOperations(job, signal, onUpdate);
  }
}

function registered({ extension, name }: { extension: number; name: string }, kind: "tools" | "commands"): Foreign {
  const found = current.extension(extension)[kind].get(name);
  if (!found) throw new Error(`${name} is no longer registered.`);
  return found;
}

/** Pi's `ToolLoadout`. */
function loadout() {
  const [all, active]: [Foreign[], string[]] = [peek("tools") ?? [], peek("activeTools") ?? []];
  const named = (name: string) => all.find((tool) => tool.name === name);
  const declared = all.filter((tool) => active.includes(tool.name));
  return {
    declared,
    callable: all.filter(({ name, exposure = "direct" }) =>
      exposure === "direct" ? active.includes(name) : ["codemode", "deferred"].includes(exposure)
    ),
    registered: all,
    getExposure: (name: string) => named(name)?.exposure ?? "direct",
    getNamespace: (name: string) => named(name)?.namespace,
    getPromptGuidelines: (name: string) => named(name)?.promptGuidelines ?? [],
  };
}

/** Sends the `messages` that a command returned, as one message of the user's so that they reach the model together. */
async function sendReturned(extension: Loaded, messages: Foreign[]): Promise<void> {
  const content = messages.flatMap((message) => message.content ?? message)
    .map((block) => typeof block === "string" ? { type: "text", text: block } : block);
  await call(messageCalls(extension).sendUserMessage(content, { deliverAs: "followUp" }));
}

async function runFlagHandlers(): Promise<void> {
  for (const extension of current.extensions) {
    for (const [name, flag] of extension.flags) {
      const value = peek("flags")?.[name];
      if (value === undefined || !flag.handler) continue;
      await Promise.try(() => flag.handler(value, context(extension))).catch((error) =>
        report(extension, "flag", error)
      );
    }
  }
}
