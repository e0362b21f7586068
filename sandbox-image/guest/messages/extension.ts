// Generated from sandbox-image/src/messages. Do not edit.

/**
 * Fires the signal of a job, which still replies.
 */
export type Abort = { id: number, };

/**
 * A `pi.events.emit`, on its way from one zone to the others.
 */
export type Broadcast = { channel: string, data: JsonValue | null, };

/**
 * Which of Pi's callbacks a call has. Each is run with a [`CallBack`].
 */
export type CallHooks = { payload: boolean, response: boolean, event: boolean, };

/**
 * The part of Pi's `SimpleStreamOptions` that crosses.
 */
export type CallOptions = { reasoning?: string | null, thinkingBudgets?: JsonValue | null, maxTokens?: number | null, temperature?: number | null, toolChoice?: JsonValue | null, samplingParams?: JsonValue | null, cacheRetention?: string | null, sessionId?: string | null, timeoutMs?: number | null, maxRetries?: number | null, maxRetryDelayMs?: number | null, transport?: string | null, websocketConnectTimeoutMs?: number | null, };

/**
 * No field can change trust, policy or mounts, and none names a file for the host to open: the command reads what
 * its arguments name in its own zone. The reply is the command's exit code.
 */
export type ChildRequest = { prompts: Array<string>, 
/**
 * Whether to write every event, and not the last answer's text.
 */
json: boolean, 
/**
 * A folder of the tools zone.
 */
cwd: string, provider: string | null, model: string | null, thinking: string | null, tools: Array<string> | null, excludeTools: Array<string>, noTools: boolean, systemPrompt: string | null, appendSystemPrompt: Array<string>, noSkills: boolean, noContextFiles: boolean, };

/**
 * One of Pi's plain dialogs. The guest withdraws it by cancelling the call; `timeout` is there to be shown.
 */
export type Dialog = { "method": "select", title: string, options: Array<string>, timeout: number | null, } | { "method": "confirm", title: string, message: string, timeout: number | null, } | { "method": "input", title: string, placeholder: string | null, timeout: number | null, } | { "method": "editor", title: string, prefill: string | null, };

export type ExtensionFile = { path: string, sourceInfo: JsonValue, };

export type FlagKind = "boolean" | "string" | "either";

/**
 * A part of the extension API that a trust level has or lacks as a whole.
 */
export type Grant = "basic" | "rewrite" | "replace" | "editor" | "sendMessages" | "callTools" | "models" | "session" | "broadcast";

/**
 * What a zone's handlers made of an event.
 */
export type Handled = { 
/**
 * The event's fields that they changed, in place or through their results.
 */
changes: { [key in string]: JsonValue }, 
/**
 * What is left of their results: a block, a cancellation, added messages, paths.
 */
result: JsonValue | null, };

export type Job = { "type": "event", event: { [key in string]: JsonValue }, 
/**
 * The first and the last extension whose turn it is.
 */
turn: [number, number], } | { "type": "prepareArguments", extension: number, name: string, arguments: JsonValue, } | { "type": "prepareLoadout", extension: number, name: string, } | { "type": "directCallError", extension: number, name: string, called: string, } | { "type": "tool", extension: number, name: string, callId: string, arguments: JsonValue, } | { "type": "command", extension: number, name: string, arguments: string, } | { "type": "complete", extension: number, name: string, prefix: string, } | { "type": "flags" } | { "type": "callback", callback: number, } | { "type": "shell", operations: number, command: string, cwd: string, };

export type JsonValue = number | string | boolean | Array<JsonValue> | { [key in string]: JsonValue } | null;

/**
 * Runs every factory afresh, and makes the earlier ones' `pi` and contexts stale.
 */
export type Load = { files: Array<ExtensionFile>, 
/**
 * Whether the files are read again, not only their factories run.
 */
reread: boolean, cwd: string, mode: Mode, hasUi: boolean, isProject: boolean, 
/**
 * What the zone lacks, and the error to throw for each. The host checks again on every message.
 */
withheld: Array<[Grant, string]>, 
/**
 * The names that only [`Grant::Replace`] can take.
 */
takenTools: Array<string>, takenCommands: Array<string>, };

/**
 * An error of one extension. `extension` is, here and below, its index in [`Load::files`].
 */
export type LoadFailure = { extension: number, error: string, };

/**
 * Updates the mirror that synchronous getters read.
 */
export type MirrorDelta = { 
/**
 * The named values that changed.
 */
values: Record<string, unknown>, 
/**
 * Whether the entries that the zone has are of another session.
 */
clearEntries: boolean, newEntries: unknown[], };

/**
 * Pi's `ctx.mode`.
 */
export type Mode = "tui" | "rpc" | "json" | "print";

/**
 * What a zone can ask about models. All of it needs the one grant for models.
 */
export type ModelsCall = { "type": "register", provider: string, registration: ProviderRegistration, } | { "type": "unregister", provider: string, } | { "type": "registerVirtual", model: JsonValue, } | { "type": "unregisterVirtual", provider: string, model: string, } | { "type": "refresh" } | { "type": "tokens", provider: string, } | { "type": "saveTokens", provider: string, tokens: JsonValue, } | { "type": "complete", id: number, provider: string, model: string, messages: Array<JsonValue>, options: CallOptions, hooks: CallHooks, } | { "type": "task", provider: string, model: string, task: JsonValue, } | { "type": "relay", id: number, request: RelayedRequest, } | { "type": "report", job: number, report: Report, };

export type NotifyLevel = "info" | "warning" | "error";

export type Offer = { tools: Array<string>, 
/**
 * A resolver may render any tool.
 */
anyTool: boolean, messages: Array<string>, entries: Array<string>, markdown: boolean, shortcuts: Array<Shortcut>, };

/**
 * Answered at once, unless the zone is stuck.
 */
export type Ping = null;

export type Placement = "aboveEditor" | "belowEditor";

export type Problem = { "type": "error", event: string, error: string, } | { "type": "refused", call: string, grant: Grant, } | { "type": "unsupported", feature: string, };

export type ProviderRegistration = { 
/**
 * Like a provider in `models.json`, without the key and the headers: those are resolved in the zone.
 */
config: JsonValue, 
/**
 * The APIs that the extension streams by itself.
 */
ownApis: Array<string>, hasKey: boolean, hasLogin: boolean, };

export type Registration = { "type": "events", names: Array<string>, } | { "type": "tool", definition: JsonValue, preparesArguments: boolean, } | { "type": "pending", name: string, description: string | null, } | { "type": "settled", name: string, error: string | null, } | { "type": "command", name: string, description: string | null, completes: boolean, } | { "type": "flag", name: string, description: string | null, kind: FlagKind, hasHandler: boolean, };

export type RelayedRequest = { provider: string, 
/**
 * The [`StreamJob`] that the placeholder was made for, whose answer accounts for the usage.
 */
job: number | null, method: string, url: string, headers: { [key in string]: string }, body: string, };

export type Report = { "type": "step", step: JsonValue, } | { "type": "payload", payload: JsonValue, } | { "type": "response", status: number, headers: { [key in string]: string }, } | { "type": "event", event: JsonValue, } | { "type": "tell", text: string, } | { "type": "ask", text: string, choices: Array<string>, };

export type Shortcut = { key: string, description: string, extension: string, };

export type Slot = { "kind": "header" } | { "kind": "footer" } | { "kind": "aboveEditor" } | { "kind": "belowEditor" } | { "kind": "dialog" } | { "kind": "overlay", row: number, column: number, width: number, order: number, focused: boolean, };

/**
 * Runs extension code. `id` names the job in [`Abort`] and in [`ZoneCall::Progress`].
 */
export type Start = { id: number, job: Job, };

/**
 * Output of a tool that the zone called.
 */
export type ToolProgress = { call: number, update: JsonValue, };

/**
 * What a zone tells the terminal interface. None of these has an answer.
 */
export type UiCall = { "op": "draw", id: number, extension: string, slot: Slot, lines: Array<string>, wantsReleases: boolean, } | { "op": "remove", id: number, } | { "op": "offer", offer: Offer, } | { "op": "stale", item: number, } | { "op": "setWorking", working: Working, } | { "op": "setToolsExpanded", expanded: boolean, } | { "op": "setTheme", name: string, colors: { [key in string]: string } | null, } | { "op": "filterKeys", on: boolean, } | { "op": "provideCompletions", triggers: Array<string> | null, } | { "op": "drawEditor", extension: string, lines: Array<string> | null, text: string, } | { "op": "submit", text: string, followUp: boolean, } | { "op": "action", action: string, };

export type UiUpdate = { "type": "notify", message: string, level: NotifyLevel | null, } | { "type": "status", key: string, text: string | null, } | { "type": "widget", key: string, lines: Array<string> | null, placement: Placement | null, } | { "type": "title", title: string, } | { "type": "editorText", text: string, } | { "type": "paste", text: string, };

/**
 * How the row that shows during a run looks. `None` is the built-in look.
 */
export type Working = { hidden: boolean, message: string | null, frames: Array<string> | null, intervalMs: number | null, thinkingLabel: string | null, };

/**
 * Everything that a zone can send to the agent.
 */
export type ZoneCall = { "method": "register", "params": { extension: number, item: Registration, } } | { "method": "report", "params": { extension: number | null, problem: Problem, } } | { "method": "print", "params": { text: string, } } | { "method": "progress", "params": { id: number, update: JsonValue, } } | { "method": "ask", "params": { extension: number, dialog: Dialog, } } | { "method": "show", "params": { extension: number, update: UiUpdate, } } | { "method": "renderPrompt", "params": { options: JsonValue, } } | { "method": "waitForIdle" } | { "method": "prompting", "params": { open: boolean, } } | { "method": "appendEntry", "params": { id: string, customType: string, data: JsonValue | null, } } | { "method": "seedEntry", "params": { entry: JsonValue, } } | { "method": "appendUsage", "params": { record: JsonValue, } } | { "method": "setSessionName", "params": { name: string, } } | { "method": "setLabel", "params": { entryId: string, label: string | null, } } | { "method": "sendMessage", "params": { message: JsonValue, options: JsonValue, } } | { "method": "sendUserMessage", "params": { content: JsonValue, options: JsonValue, } } | { "method": "broadcast", "params": Broadcast } | { "method": "mcpServer", "params": { extension: number, name: string, config: JsonValue | null, } } | { "method": "setActiveTools", "params": { names: Array<string>, } } | { "method": "callTool", "params": { call: number, parentId: string, name: string, arguments: JsonValue, } } | { "method": "callBuiltin", "params": { call: number, callId: string, name: string, cwd: string, arguments: JsonValue, } } | { "method": "childSession", "params": { call: number, request: ChildRequest, } } | { "method": "callShell", "params": { call: number, command: string, cwd: string, } } | { "method": "withFile", "params": { path: string, callback: number, } } | { "method": "setModel", "params": { provider: string, id: string, } } | { "method": "setThinkingLevel", "params": { level: string, } } | { "method": "interrupt" } | { "method": "shutdown" } | { "method": "compact", "params": { instructions: string | null, } } | { "method": "newSession", "params": { parent: string | null, setup: number | null, } } | { "method": "fork", "params": { entryId: string, position: string | null, } } | { "method": "navigateTree", "params": { targetId: string, options: JsonValue, } } | { "method": "switchSession", "params": { path: string, } } | { "method": "reload" } | { "method": "models", "params": ModelsCall } | { "method": "ui", "params": UiCall };

export type Requests = {
  "extension.load": { params: Load; reply: Array<LoadFailure> };
  "extension.mirror": { params: MirrorDelta; reply: void };
  "extension.start": { params: Start; reply: JsonValue };
  "extension.abort": { params: Abort; reply: void };
  "extension.broadcast": { params: Broadcast; reply: void };
  "extension.toolProgress": { params: ToolProgress; reply: void };
  "extension.ping": { params: Ping; reply: void };
};
