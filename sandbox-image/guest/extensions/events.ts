// Runs the zone's handlers for one event, by Pi's rules for that event. The host chains the zones.

import type { Handled } from "../messages/extension.ts";
import { StreamedArguments } from "../models/arguments.ts";
import { boundaryPreview } from "./boundary.ts";
import { context } from "./context.ts";
import { readResources } from "./discovery.ts";
import { current, type Loaded } from "./generation.ts";
import { call, report } from "./host.ts";
import type { Foreign } from "./types.ts";
import { keepOperations } from "./shell.ts";

interface Rule {
  /** The fields that handlers can change, in place or through `take`. */
  fields?: string[];
  /** Whether a handler that throws ends the event and blocks the action. */
  isGate?: boolean;
  /** Readies the event for the next handler, and gives any members to add to its context. */
  before?(state: State): Promise<object> | void;
  /** Applies a handler's result, if it has one. Returns whether the remaining handlers are skipped. */
  take?(result: Foreign, state: State, extension: Loaded): boolean | void;
}

interface State {
  event: Foreign;
  signal: AbortSignal;
  result?: Foreign;
  /** The prompt options that `event.systemPrompt` was rendered from, as JSON. */
  rendered?: string;
}

/** Copies those of `fields` that a result has into the event. */
function replacing(...fields: string[]): Rule {
  return {
    fields,
    take(result, { event }) {
      for (const field of fields) if (result?.[field] !== undefined) event[field] = result[field];
    },
  };
}

const cancellable: Rule = {
  before(state) {
    if ("preparation" in state.event) state.event.signal = state.signal;
    // Pi has sets where JSON has lists.
    const files = state.event.preparation?.fileOps ?? {};
    for (const kind of Object.keys(files)) files[kind] = new Set(files[kind]);
  },
  take(result, state) {
    if (result) state.result = { ...result, cancel: Boolean(result.cancel) };
    return Boolean(result?.cancel);
  },
};

const boundary: Rule = { ...replacing("entries", "continue"), before: ({ event }) => boundaryPreview(event) };
const toolResult = replacing("content", "details", "structuredContent", "usage", "isError");

const RULES: Record<string, Rule> = {
  project_trust: {
    take(result, state, { index }) {
      if (result?.trusted !== "yes" && result?.trusted !== "no") return false;
      state.result = { trusted: result.trusted === "yes", remember: result.remember === true, extension: index };
      return true;
    },
  },
  resources_discover: {
    take(result, state, extension) {
      if (result) state.result = [...state.result ?? [], ...readResources(extension, result)];
    },
  },
  session_before_switch: cancellable,
  session_before_fork: cancellable,
  session_before_compact: cancellable,
  session_before_tree: cancellable,
  input: {
    fields: ["text", "images"],
    take(result, state) {
      if (result?.action === "transform") {
        Object.assign(state.event, { text: result.text, images: result.images ?? state.event.images });
      }
      if (result?.action === "handled") state.result = true;
      return state.result;
    },
  },
  before_agent_start: {
    fields: ["systemPromptOptions"],
    async before(state) {
      const { event } = state;
      const options = event.systemPromptOptions;
      const json = JSON.stringify(options);
      if (json !== (state.rendered ?? json)) {
        event.systemPrompt = options.forceSystemPrompt ?? await call({ method: "renderPrompt", params: { options } });
      }
      state.rendered = json;
      return { getSystemPrompt: () => event.systemPrompt };
    },
    take(result, state) {
      if (result?.message) state.result = [...state.result ?? [], result.message];
      if (result?.systemPrompt !== undefined && result.systemPrompt !== state.event.systemPrompt) {
        state.event.systemPromptOptions.forceSystemPrompt = result.systemPrompt;
      }
    },
  },
  context: replacing("messages"),
  context_with_system: {
    fields: ["messages"],
    take(result, { event }) {
      const hadPrompt = event.messages[0]?.role === "system";
      event.messages = result?.messages ?? event.messages;
      if (hadPrompt && event.messages[0]?.role !== "system") {
        throw new Error("The handler dropped the first system message, so the request has no prompt and no tools.");
      }
    },
  },
  before_provider_headers: { fields: ["headers"] },
  before_provider_request: {
    fields: ["payload"],
    take(result, { event }) {
      if (result !== undefined) event.payload = result;
    },
  },
  cache_warming_decision: replacing("action"),
  message_end: {
    fields: ["message"],
    take(result, { event }) {
      if (!result?.message) return;
      if (result.message.role !== event.message.role) throw new Error("A replacement must keep the message's role.");
      event.message = result.message;
    },
  },
  turn_end: boundary,
  agent_before_settle: boundary,
  tool_call: {
    fields: ["input"],
    isGate: true,
    take(result, state) {
      if (!result?.block) return false;
      state.result = {
        reason: result.reason ? String(result.reason) : undefined,
        terminate: result.terminate === true,
      };
      return true;
    },
  },
  tool_result: {
    ...toolResult,
    take(result, state, extension) {
      // What described the old content does not describe the new.
      if (result?.content !== undefined) delete state.event.structuredContent;
      toolResult.take?.(result, state, extension);
    },
  },
  user_bash: {
    isGate: true,
    take(result, state) {
      if (result === undefined) return false;
      if (Boolean(result?.result) === (typeof result?.operations?.exec === "function")) {
        throw new Error("A user_bash handler must return nothing, { result } or { operations }.");
      }
      state.result = result.result ? { result: result.result } : { operations: keepOperations(result.operations) };
      return true;
    },
  },
};

const WATCHED = [
  ["session_start", "session_info_changed", "session_compact", "session_compact_failed", "session_shutdown"],
  ["session_tree", "after_provider_response", "provider_stream_event", "agent_start", "agent_end", "agent_settled"],
  ["ui_prompt_start", "ui_prompt_end", "turn_start", "message_start", "message_update", "model_select"],
  ["tool_execution_start", "tool_execution_update", "tool_execution_end", "thinking_level_select"],
  ["mcp_servers_change"],
].flat();

export function isKnownEvent(name: string): boolean {
  return Object.hasOwn(RULES, name) || WATCHED.includes(name);
}

const streamed = new StreamedArguments();

export async function emit(event: Foreign, [first, last]: [number, number], signal: AbortSignal): Promise<Handled> {
  const { fields = [], isGate, before, take } = RULES[event.type] ?? {};
  // The host may send one event several times, for the extensions before and after another zone's.
  const isFirstTurn = current.extensions.every(({ index, handlers }) => index >= first || !handlers.has(event.type));
  if (event.type === "message_update") streamed.follow(isFirstTurn ? event.assistantMessageEvent : {}, event.message);
  const original = fields.map((field) => JSON.stringify(event[field]));
  const state: State = { event, signal };
  const handlers = current.extensions.filter(({ index }) => index >= first && index <= last).flatMap((extension) =>
    (extension.handlers.get(event.type) ?? []).map(({ handler }) => ({ extension, handler }))
  );
  for (const { extension, handler } of handlers) {
    try {
      const more = before && await before(state);
      const result = await handler(event, context(extension, more ?? {}));
      if (take?.(result, state, extension)) break;
    } catch (error) {
      if (isGate) throw error;
      if (extension.isCurrent) report(extension, event.type, error);
    }
  }
  const changed = fields.filter((field, index) => JSON.stringify(event[field]) !== original[index]);
  return { changes: Object.fromEntries(changed.map((field) => [field, event[field] ?? null])), result: state.result };
}
