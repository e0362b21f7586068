// The `ctx` that handlers, tools and commands get. It reads the mirror when it is used, and throws once it is stale.

import { messageCalls } from "./api.ts";
import { uiContext } from "./dialogs.ts";
import { current, type Loaded } from "./generation.ts";
import { call, callbacks, type Message, need, report, send, settings, updates } from "./host.ts";
import { peek, read, runSignal } from "./mirror.ts";
import { models } from "./parts.ts";
import type { Foreign } from "./types.ts";
import { seedingManager, sessionManager } from "./session.ts";

interface Replacement {
  withSession?: (context: object) => unknown;
}

/** Pi's `ExtensionContext`, with the members of `more` added. */
export function context(extension: Loaded, ...more: object[]): object {
  const members = [base(extension), ...more].map((part) => Object.getOwnPropertyDescriptors(part));
  return extension.guard(Object.defineProperties({}, Object.assign({}, ...members)));
}

function base(extension: Loaded) {
  return {
    mode: settings.mode,
    hasUI: settings.hasUi,
    cwd: settings.cwd,
    sessionManager,
    get ui() {
      return uiContext(extension);
    },
    get modelRegistry() {
      return models.registry(extension);
    },
    get model() {
      return peek("model");
    },
    get scopedModels() {
      return peek("scopedModels") ?? [];
    },
    get thinkingLevel() {
      return peek("thinkingLevel");
    },
    get signal() {
      return runSignal();
    },
    isIdle: () => peek("idle") ?? true,
    isProjectTrusted: () => peek("projectTrusted") ?? false,
    hasPendingMessages: () => peek("hasPendingMessages") ?? false,
    getContextUsage: () => peek("contextUsage"),
    getSystemPrompt: () => read("systemPrompt"),
    abort() {
      need("session", extension, "abort");
      void send(extension, { method: "interrupt" });
    },
    shutdown() {
      need("session", extension, "shutdown");
      void send(extension, { method: "shutdown" });
    },
    compact({ customInstructions, onComplete, onError }: Foreign = {}) {
      need("session", extension, "compact");
      call({ method: "compact", params: { instructions: customInstructions } })
        .then(onComplete, onError)
        .catch((error) => report(extension, "compact", error));
    },
  };
}

export function toolContext(extension: Loaded, parentId: string, toolSignal: AbortSignal): object {
  function executeTool(name: string, args: unknown, { signal = toolSignal, onUpdate }: Foreign = {}): Promise<Foreign> {
    need("callTools", extension, "executeTool");
    const params = { parentId, name, arguments: args ?? {} };
    return updates.during(onUpdate, (id) => call({ method: "callTool", params: { ...params, call: id } }, signal));
  }
  const isCallable = ({ name, exposure }: Foreign) =>
    exposure === "direct" ? read("activeTools").includes(name) : ["codemode", "deferred"].includes(exposure);
  return context(extension, {
    executeTool,
    get tools() {
      return read("tools").filter(isCallable).map((tool) => ({
        ...tool,
        execute: async (_id: string, args: unknown, signal?: AbortSignal, onUpdate?: unknown) =>
          (await executeTool(tool.name, args, { signal, onUpdate })).result,
      }));
    },
  });
}

export function commandContext(extension: Loaded, ...more: object[]): object {
  function change<Reply>(message: Message): Promise<Reply> {
    need("session", extension, message.method);
    return call<Reply>(message);
  }

  async function replace(message: Message, { withSession }: Replacement) {
    const cancelled = await change<boolean>(message);
    if (!cancelled) await withSession?.(replacedContext(current.extension(extension.index)));
    return { cancelled };
  }

  return context(extension, {
    getSystemPromptOptions: () => structuredClone(read("promptOptions")),
    waitForIdle: async () => void await call({ method: "waitForIdle" }),
    newSession({ parentSession: parent, setup, ...rest }: Foreign = {}) {
      const start = (id?: number) => replace({ method: "newSession", params: { parent, setup: id } }, rest);
      const manager = seedingManager((entry) => send(extension, { method: "seedEntry", params: { entry } }));
      return setup ? callbacks.during(() => setup(manager), start) : start();
    },
    fork: (entryId: string, options: Replacement & { position?: string } = {}) =>
      replace({ method: "fork", params: { entryId, position: options.position } }, options),
    switchSession: (path: string, options: Replacement = {}) =>
      replace({ method: "switchSession", params: { path } }, options),
    navigateTree: async (targetId: string, options: object = {}) => ({
      cancelled: await change<boolean>({ method: "navigateTree", params: { targetId, options } }),
    }),
    reload: async () => void await change({ method: "reload" }),
  }, ...more);
}

/** What `withSession` gets. Its messages resolve when the run that they start is over. */
function replacedContext(extension: Loaded): object {
  const messages = messageCalls(extension);
  async function deliver(message: Message): Promise<void> {
    const wasIdle = peek("idle");
    await call(message);
    if (wasIdle) await call({ method: "waitForIdle" });
  }
  return commandContext(extension, {
    sendMessage: (message: unknown, options?: object) => deliver(messages.sendMessage(message, options)),
    sendUserMessage: (content: unknown, options?: object) => deliver(messages.sendUserMessage(content, options)),
  });
}
