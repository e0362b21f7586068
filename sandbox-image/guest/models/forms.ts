// Pi's two forms of a provider, a configuration and a complete `Provider`, behind one interface.

import type { Foreign } from "../extensions/types.ts";
import type { ZoneAuth } from "../messages/models.ts";
import { isSet, resolve, resolveAll } from "./values.ts";

/** Pi's `AuthInteraction`. */
export interface Interaction {
  signal: AbortSignal;
  prompt(prompt: Foreign): Promise<string>;
  notify(event: Foreign): void;
}

export interface OAuth {
  login(interaction: Interaction): Promise<Foreign>;
  refresh(tokens: Foreign, signal: AbortSignal): Promise<Foreign>;
  toAuth(tokens: Foreign): Promise<Partial<ZoneAuth>>;
}

export interface Provider {
  /** What the extension passed. */
  readonly config?: Foreign;
  readonly native?: Foreign;
  readonly oauth?: OAuth;
  /** In the shape of `models.json`. */
  settings(tokens?: Foreign): Foreign;
  hasKey(): boolean | Promise<boolean>;
  key(signal: AbortSignal): Promise<Partial<ZoneAuth>>;
  headers(model: string): Promise<Record<string, string>>;
  /** The APIs that the extension brings the code for. */
  ownApis(): string[];
  streamSimple?(model: Foreign, context: Foreign, options: Foreign): AsyncIterable<Foreign>;
  /** Takes Pi's `RefreshModelsContext`. */
  refreshModels?(context: Foreign): Promise<void>;
}

/** Headers may be secrets, and the host has no use for them before a request. */
const withoutHeaders = (models?: Foreign[]) => models?.map((model) => ({ ...model, headers: undefined }));

export function fromConfig(id: string, config: Foreign): Provider {
  if (config.streamSimple && !config.api) throw new Error(`the provider ${id} has streamSimple, so it needs an api`);
  const { name, baseUrl, api, authHeader, compat, oauth } = config;
  let models: Foreign[] | undefined = config.models;
  return {
    config,
    oauth: oauth && {
      login: (interaction) => oauth.login(callbacks(interaction)),
      refresh: (tokens, signal) => oauth.refreshToken(tokens, signal),
      toAuth: async (tokens) => ({ apiKey: await oauth.getApiKey(tokens) }),
    },
    settings(tokens) {
      const whole = models?.map((model) => ({ provider: id, api, baseUrl, ...model }));
      const offered = whole && tokens && oauth?.modifyModels ? oauth.modifyModels(whole, tokens) : whole;
      const defaultModel = config.getDefaultModelId?.();
      return { name, baseUrl, api, authHeader, compat, defaultModel, models: withoutHeaders(offered) };
    },
    hasKey: () => typeof config.apiKey === "string" && isSet(config.apiKey),
    key: async () => ({ apiKey: config.apiKey && await resolve(config.apiKey) }),
    headers: (model) => resolveAll({ ...config.headers, ...models?.find((known) => known.id === model)?.headers }),
    ownApis: () => [...config.streamSimple ? [api] : [], ...Object.keys({ ...config.classifiers, ...config.images })],
    streamSimple: config.streamSimple?.bind(config),
    refreshModels: config.refreshModels && (async (context) => {
      models = await config.refreshModels(context);
    }),
  };
}

export function fromNative(native: Foreign): Provider {
  const ctx = {
    env: (name: string) => Promise.resolve(Deno.env.get(name)),
    fileExists: (path: string) => Deno.stat(path).then(() => true, () => false),
  };
  const apiKey = native.auth?.apiKey;
  const others = (): Foreign[] => native.getAllModels?.().filter(({ type = "chat" }) => type !== "chat") ?? [];
  return {
    native,
    oauth: native.auth?.oauth,
    settings(tokens) {
      const models = native.filterModels?.(native.getModels(), tokens) ?? native.getModels();
      const defaultModel = native.getDefaultModelId?.();
      return {
        name: native.name,
        baseUrl: native.baseUrl,
        defaultModel,
        models: withoutHeaders([...models, ...others()]),
      };
    },
    hasKey: async () =>
      !!await (apiKey?.check ?? apiKey?.resolve)?.call(apiKey, { ctx, signal: new AbortController().signal }),
    key: async (signal) => (await apiKey?.resolve({ ctx, signal }))?.auth ?? {},
    headers: () => Promise.resolve({ ...native.headers }),
    ownApis: () => [...new Set<string>([...native.getModels(), ...others()].map((model) => model.api))],
    streamSimple: (model, context, options) => native.streamSimple(model, context, options),
    refreshModels: native.refreshModels?.bind(native),
  };
}

/** Pi's `OAuthLoginCallbacks`. */
function callbacks({ prompt, notify, signal }: Interaction): Foreign {
  return {
    signal,
    onAuth: (info: Foreign) => notify({ ...info, type: "auth_url" }),
    onDeviceCode: (info: Foreign) => notify({ ...info, type: "device_code" }),
    onProgress: (message: string) => notify({ type: "progress", message }),
    onPrompt: (question: Foreign) => prompt({ ...question, type: "text" }),
    onManualCodeInput: () =>
      prompt({ type: "manual_code", message: "Paste the code, or the address that the browser ended on:" }),
    onSelect: (question: Foreign) => prompt({ ...question, type: "select" }).catch(() => undefined),
  };
}
