// The `pi` object that an extension's factory gets.

import { createBus } from "./bus.ts";
import { exec } from "./exec.ts";
import type { Loaded } from "./generation.ts";
import { call, need, send, settings } from "./host.ts";
import { assume, peek, read } from "./mirror.ts";
import { models, ui } from "./parts.ts";
import type { Foreign } from "./types.ts";
import { registrars } from "./registration.ts";
import { servers } from "./servers.ts";
import { session, sessionManager } from "./session.ts";

export function createApi(extension: Loaded): object {
  const api = extension.guard({
    ...registrars(extension),
    ...ui.registrars(extension.path),
    ...models.api(extension),
    ...afterLoading(extension, actions(extension)),
    ...servers(extension),
    exec: (command: string, args: string[], options?: Foreign) =>
      exec(command, args, { cwd: settings.cwd, ...options }),
  });
  return Object.assign(api, { events: extension.guard(createBus(extension)) });
}

function afterLoading(extension: Loaded, members: Record<string, (...args: Foreign[]) => unknown>) {
  return Object.fromEntries(
    Object.entries(members).map(([name, action]) => [name, (...args: unknown[]) => {
      if (extension.generation.isLoading) {
        throw new Error(`Extension runtime not initialized: pi.${name}() cannot be used while extensions load.`);
      }
      return action(...args);
    }]),
  );
}

/** The calls that give messages to the model. Each is answered once the host has taken the message. */
export function messageCalls(extension: Loaded) {
  return {
    sendMessage(message: Foreign, options: object = {}) {
      need("sendMessages", extension, "sendMessage");
      if (Array.isArray(message)) {
        message = { customType: extension.path.split("/").at(-1), content: message, display: true };
      }
      return { method: "sendMessage", params: { message, options: options ?? {} } } as const;
    },
    sendUserMessage(content: unknown, options: object = {}) {
      need("sendMessages", extension, "sendUserMessage");
      return { method: "sendUserMessage", params: { content, options: options ?? {} } } as const;
    },
  };
}

function actions(extension: Loaded) {
  const messages = messageCalls(extension);
  return {
    sendMessage: (message: unknown, options?: object) => void send(extension, messages.sendMessage(message, options)),
    sendUserMessage: (text: unknown, options?: object) => void send(extension, messages.sendUserMessage(text, options)),

    appendEntry(customType: string, data?: unknown) {
      const store = ({ id }: { id: string }) =>
        send(extension, { method: "appendEntry", params: { id, customType, data } });
      session.append({ type: "custom", customType, data }, store);
    },
    appendUsage(record: unknown) {
      need("models", extension, "appendUsage");
      void send(extension, { method: "appendUsage", params: { record } });
    },
    getSessionName: sessionManager.getSessionName,
    setSessionName(name: string) {
      need("session", extension, "setSessionName");
      session.append(
        { type: "session_info", name },
        () => send(extension, { method: "setSessionName", params: { name } }),
      );
    },
    setLabel(entryId: string, label?: string) {
      if (!session.entry(entryId)) throw new Error(`The session has no entry ${entryId}.`);
      const store = () => send(extension, { method: "setLabel", params: { entryId, label } });
      session.append({ type: "label", targetId: entryId, label }, store);
    },

    getActiveTools: () => [...read("activeTools")],
    getAllTools: () => [...read("tools")],
    setActiveTools(names: string[]) {
      need("replace", extension, "setActiveTools");
      const known = [...new Set(names)].filter((name) => read("tools").some((tool) => tool.name === name));
      assume("activeTools", known, send(extension, { method: "setActiveTools", params: { names } }));
    },
    getCommands: () => [...read("commands")],
    getSettings: () => structuredClone(read("settings")),

    setModel({ provider, id }: { provider: string; id: string }) {
      need("models", extension, "setModel");
      return call<boolean>({ method: "setModel", params: { provider, id } });
    },
    getThinkingLevel: () => read("thinkingLevel"),
    setThinkingLevel(level: string) {
      need("models", extension, "setThinkingLevel");
      const answered = send(extension, { method: "setThinkingLevel", params: { level } });
      assume("thinkingLevel", peek("model")?.reasoning ? level : "off", answered);
    },
  };
}
