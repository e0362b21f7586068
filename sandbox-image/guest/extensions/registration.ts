// `pi.on` and the `register` calls for tools, commands and flags.

import type { Registration } from "../messages/extension.ts";
import { isKnownEvent } from "./events.ts";
import type { Handler, Loaded } from "./generation.ts";
import { call, describe, need, report, settings, unsupported } from "./host.ts";
import { assume, peek } from "./mirror.ts";
import { ui } from "./parts.ts";
import type { Foreign } from "./types.ts";

export function registrars(extension: Loaded) {
  /** What the host turns down fails the factory, or is reported if that is over. */
  function register(item: Registration): Promise<void> {
    const answered = call<void>({ method: "register", params: { extension: extension.index, item } });
    const isLoading = extension.state === "loading";
    if (isLoading) extension.registrations.push(answered);
    return answered.catch((error) => isLoading ? undefined : report(extension, "register", error));
  }

  function setHandlers(event: string, handlers: { handler: Handler }[]): void {
    const before = extension.handlers.size;
    if (handlers.length > 0) extension.handlers.set(event, handlers);
    else extension.handlers.delete(event);
    if (extension.handlers.size !== before) void register({ type: "events", names: [...extension.handlers.keys()] });
  }

  return {
    on(event: string, handler: Handler) {
      if (typeof handler !== "function") throw new Error(`pi.on("${event}") needs a function.`);
      if (!isKnownEvent(event)) unsupported(extension, `the event "${event}"`);
      const added = { handler };
      const handlers = () => extension.handlers.get(event) ?? [];
      setHandlers(event, [...handlers(), added]);
      return () => {
        if (extension.isCurrent) setHandlers(event, handlers().filter((other) => other !== added));
      };
    },

    registerTool(tool: Foreign) {
      const { name, parameters } = tool;
      if (typeof parameters !== "object" || parameters === null || Array.isArray(parameters)) {
        throw new Error(`The tool "${name}" needs \`parameters\`, an object that is its schema.`);
      }
      if (settings.takenTools.includes(name)) need("replace", extension, `registerTool(${name})`);
      if (tool.prepareLoadout) need("replace", extension, "prepareLoadout");
      extension.tools.set(name, tool);
      ui.addTool(extension.path, tool);
      const definition = declaration(tool);
      const answered = register({ type: "tool", definition, preparesArguments: Boolean(tool.prepareArguments) });
      if (!extension.generation.isLoading) showTool({ ...definition, sourceInfo: extension.sourceInfo }, answered);
    },

    registerPendingNamespace(namespace: Foreign, ready: Promise<unknown>) {
      const [{ name, description = null }, { pending }] = [namespace, extension.generation];
      const entry = { namespace, ready: ready.then(() => {}) };
      pending.set(name, entry);
      void register({ type: "pending", name, description });
      const settle = (error: string | null) => {
        if (pending.get(name) !== entry) return;
        pending.delete(name);
        if (extension.isCurrent) void register({ type: "settled", name, error });
      };
      entry.ready.then(() => settle(null), (error) => settle(describe(error)));
    },
    getPendingNamespaces: () => [...extension.generation.pending.values()],

    registerCommand(name: string, command: Foreign) {
      if (typeof name !== "string" || !name || typeof command?.handler !== "function") {
        throw new Error('A command needs a name and a handler: pi.registerCommand("name", { description, handler }).');
      }
      if (settings.takenCommands.includes(name)) need("replace", extension, `registerCommand(${name})`);
      extension.commands.set(name, command);
      const completes = Boolean(command.getArgumentCompletions);
      void register({ type: "command", name, description: command.description ?? null, completes });
    },

    registerFlag(name: string, flag: Foreign) {
      const defaultType: string = typeof flag.default;
      if (flag.type && flag.default !== undefined && defaultType !== flag.type) {
        throw new Error(`The flag --${name} is a ${flag.type}, but its default is a ${defaultType}.`);
      }
      extension.flags.set(name, flag);
      const hasHandler = Boolean(flag.handler);
      void register({
        type: "flag",
        name,
        description: flag.description ?? null,
        kind: flag.type ?? "either",
        hasHandler,
      });
    },

    getFlag(name: string) {
      const flag = extension.flags.get(name);
      return flag && (peek("flags")?.[name] ?? flag.default);
    },
  };
}

/** The fields of a tool that are data. */
function declaration(tool: Foreign): Foreign {
  const { name, label, description, parameters, outputSchema, promptSnippet, promptGuidelines } = tool;
  const { executionMode, exposure = "direct", defaultActive, namespace, annotations, constrainedSampling } = tool;
  const text = { name, label, description, promptSnippet, promptGuidelines };
  const use = { executionMode, exposure, defaultActive, namespace, annotations, constrainedSampling };
  const has = (hook: string) => ({ [hook]: tool[hook] ? true : undefined });
  return { ...text, parameters, outputSchema, ...use, ...has("directCallError"), ...has("prepareLoadout") };
}

/** Lists a tool registered at run time at once, as Pi does. */
function showTool(info: Foreign, answered: Promise<void>): void {
  const tools = peek("tools");
  if (!tools) return;
  const isNew = !tools.some(({ name }) => name === info.name);
  assume("tools", isNew ? [...tools, info] : tools.map((tool) => tool.name === info.name ? info : tool), answered);
  if (isNew && info.defaultActive !== false && ["direct", "model-only"].includes(info.exposure)) {
    assume("activeTools", [...peek("activeTools") ?? [], info.name], answered);
  }
}
