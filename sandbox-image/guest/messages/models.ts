// Generated from sandbox-image/src/messages. Do not edit.

/**
 * Asks a provider's own zone what to send with a request.
 */
export type Authorize = { provider: string, model: string, 
/**
 * False when the host has a key.
 */
needsKey: boolean, };

/**
 * Runs a callback of the zone's call `id`. Reply: what it returns, or null.
 */
export type CallBack = { id: number, name: string, argument: JsonValue, };

/**
 * Which of Pi's callbacks a call has. Each is run with a [`CallBack`].
 */
export type CallHooks = { payload: boolean, response: boolean, event: boolean, };

/**
 * The part of Pi's `SimpleStreamOptions` that crosses.
 */
export type CallOptions = { reasoning?: string | null, thinkingBudgets?: JsonValue | null, maxTokens?: number | null, temperature?: number | null, toolChoice?: JsonValue | null, samplingParams?: JsonValue | null, cacheRetention?: string | null, sessionId?: string | null, timeoutMs?: number | null, maxRetries?: number | null, maxRetryDelayMs?: number | null, transport?: string | null, websocketConnectTimeoutMs?: number | null, };

/**
 * What `ctx.modelRegistry` reads. It is sent before the factories run, and after each change.
 */
export type Catalogue = { providers: Array<ListedProvider>, };

export type JsonValue = number | string | boolean | Array<JsonValue> | { [key in string]: JsonValue } | null;

export type ListedProvider = { id: string, name: string, 
/**
 * Where its key comes from, if it has one.
 */
source: string | null, 
/**
 * Null for a built-in provider that has neither a key nor settings: Pi's library has the same list.
 */
models: Array<JsonValue> | null, 
/**
 * The ids of the models that can be called.
 */
available: Array<string>, 
/**
 * Its decision and image models, if it is set up, each with whether it can be called.
 */
others: Array<[JsonValue, boolean]>, };

/**
 * Runs an extension's OAuth flow. Reply: the tokens.
 */
export type LoginJob = { job: number, provider: string, };

/**
 * What a zone can ask about models. All of it needs the one grant for models.
 */
export type ModelsCall = { "type": "register", provider: string, registration: ProviderRegistration, } | { "type": "unregister", provider: string, } | { "type": "registerVirtual", model: JsonValue, } | { "type": "unregisterVirtual", provider: string, model: string, } | { "type": "refresh" } | { "type": "tokens", provider: string, } | { "type": "saveTokens", provider: string, tokens: JsonValue, } | { "type": "complete", id: number, provider: string, model: string, messages: Array<JsonValue>, options: CallOptions, hooks: CallHooks, } | { "type": "task", provider: string, model: string, task: JsonValue, } | { "type": "relay", id: number, request: RelayedRequest, } | { "type": "report", job: number, report: Report, };

/**
 * A piece of the answer to the zone's call `id`.
 */
export type Output = { id: number, piece: Piece, };

export type Piece = { "type": "event", event: JsonValue, block: JsonValue | null, } | { "type": "head", status: number, headers: { [key in string]: string }, } | { "type": "text", text: string, };

export type ProviderRegistration = { 
/**
 * Like a provider in `models.json`, without the key and the headers: those are resolved in the zone.
 */
config: JsonValue, 
/**
 * The APIs that the extension streams by itself.
 */
ownApis: Array<string>, hasKey: boolean, hasLogin: boolean, };

export type RelayedRequest = { provider: string, 
/**
 * The [`StreamJob`] that the placeholder was made for, whose answer accounts for the usage.
 */
job: number | null, method: string, url: string, headers: { [key in string]: string }, body: string, };

export type Report = { "type": "step", step: JsonValue, } | { "type": "payload", payload: JsonValue, } | { "type": "response", status: number, headers: { [key in string]: string }, } | { "type": "event", event: JsonValue, } | { "type": "tell", text: string, } | { "type": "ask", text: string, choices: Array<string>, };

/**
 * Runs a virtual model's `route`. These are the fields of its request.
 */
export type RouteJob = { model: JsonValue, thinkingLevel: string, reason: JsonValue, previous: JsonValue | null, failed: JsonValue | null, state: JsonValue | null, messages: Array<JsonValue>, };

export type Routed = { provider: string, model: string, thinkingLevel: string, 
/**
 * Null when the state stays as it is.
 */
state: JsonValue | null, };

/**
 * Runs an extension's `streamSimple`.
 */
export type StreamJob = { job: number, model: JsonValue, messages: Array<JsonValue>, options: CallOptions, headers: { [key in string]: string }, 
/**
 * False when the host has a key, for which the extension gets a placeholder.
 */
needsKey: boolean, };

/**
 * Runs an extension's own `classify` or `generateImages`. Reply: its result.
 */
export type TaskJob = { model: JsonValue, task: JsonValue, 
/**
 * False when the host has a key, for which the extension gets a placeholder.
 */
needsKey: boolean, };

export type ZoneAuth = { apiKey?: string, headers: { [key in string]: string }, baseUrl?: string, };

export type Requests = {
  "models.catalogue": { params: Catalogue; reply: void };
  "models.authorize": { params: Authorize; reply: ZoneAuth };
  "models.stream": { params: StreamJob; reply: void };
  "models.task": { params: TaskJob; reply: JsonValue };
  "models.callBack": { params: CallBack; reply: JsonValue };
  "models.route": { params: RouteJob; reply: Routed };
  "models.login": { params: LoginJob; reply: JsonValue };
  "models.output": { params: Output; reply: void };
};
