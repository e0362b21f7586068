// The providers that this zone's extensions have registered.

import { report } from "../extensions/host.ts";
import type { Extension, Foreign } from "../extensions/types.ts";
import { foresee, listed } from "./catalogue.ts";
import { fromConfig, fromNative, type Provider } from "./forms.ts";
import { ask } from "./host.ts";

const REFRESH_TIMEOUT_MS = 15_000;
const MODEL_DEFAULTS = {
  reasoning: false,
  input: ["text"],
  cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
  contextWindow: 128_000,
  maxTokens: 16_384,
};

export const registered = new Map<string, Provider>();
/** The changes that a factory has asked for. They are made when it returns, and never if it throws. */
const queued = new WeakMap<Extension, (() => Promise<void>)[]>();
const running = new WeakSet<Extension>();

/** Every extension is about to be loaded afresh. */
export function reset(): void {
  registered.clear();
}

/** The extension's factory has returned, or has thrown. The load waits for this. */
export async function loaded(extension: Extension, succeeded: boolean): Promise<void> {
  running.add(extension);
  if (succeeded) { for (const change of queued.get(extension) ?? []) await change(); }
}

export function register(extension: Extension, target: Foreign, config: Foreign): void {
  const id = typeof target === "string" ? target : target?.id;
  const isNative = typeof target?.getModels === "function";
  if (typeof id !== "string" || !isNative && (typeof config !== "object" || !config)) {
    throw new Error("registerProvider takes a name and a configuration, or a complete provider");
  }
  schedule(extension, "registerProvider", async () => {
    const earlier = registered.get(id);
    const changes = Object.fromEntries(Object.entries(config ?? {}).filter(([, value]) => value !== undefined));
    const provider = isNative ? fromNative(target) : fromConfig(id, { ...earlier?.config, ...changes });
    registered.set(id, provider);
    await announce(id).catch((error) => {
      if (earlier) registered.set(id, earlier);
      else registered.delete(id);
      throw error;
    });
    await refresh(id);
  });
}

export function unregister(extension: Extension, id: string): void {
  schedule(extension, "unregisterProvider", async () => {
    if (!registered.delete(id)) return;
    foresee(id, undefined);
    await ask({ type: "unregister", provider: id });
  });
}

/** Asks a provider for its models, if it can list them, and tells the host. */
export async function refresh(id: string): Promise<void> {
  const provider = registered.get(id);
  if (!provider?.refreshModels && !provider?.native?.filterModels && !provider?.config?.oauth?.modifyModels) return;
  const tokens = provider.oauth ? await ask({ type: "tokens", provider: id }) ?? undefined : undefined;
  const signal = AbortSignal.timeout(REFRESH_TIMEOUT_MS);
  const key = tokens ? undefined : await provider.key(signal).then((auth) => auth.apiKey, () => undefined);
  await provider.refreshModels?.({
    credential: tokens ?? (key ? { type: "api_key", key } : undefined),
    publish: (publication: Foreign) => Promise.resolve(publication.update?.()).then(() => true),
    allowNetwork: true,
    baseUrl: provider.settings().baseUrl,
    signal,
  });
  if (registered.get(id) === provider) await announce(id, tokens);
}

export function schedule(extension: Extension, name: string, change: () => Promise<void>): void {
  const run = () => change().catch((error) => report(extension, name, error));
  if (running.has(extension)) void run();
  else queued.set(extension, [...queued.get(extension) ?? [], run]);
}

/** For a configuration this reaches the link before it first waits, so a `setModel` right after finds the model. */
async function announce(id: string, tokens?: Foreign): Promise<void> {
  const provider = registered.get(id);
  if (!provider) return;
  const [config, known] = [provider.settings(tokens), provider.hasKey()];
  const hasKey = typeof known === "boolean" ? known : await known;
  if (config.models) {
    const all: Foreign[] = config.models.map((model: Foreign) => ({ ...MODEL_DEFAULTS, name: model.id, ...model }));
    const source = listed(id)?.source ?? (hasKey ? "extension" : null);
    const models = all.filter(({ type = "chat" }) => type === "chat");
    foresee(id, {
      id,
      name: config.name ?? id,
      source,
      models,
      available: source ? models.map(({ id }: Foreign) => id) : [],
      others: all.filter((model) => !models.includes(model)).map((model) => [model, !!source]),
    });
  }
  const registration = { config, ownApis: provider.ownApis(), hasKey, hasLogin: !!provider.oauth };
  await ask({ type: "register", provider: id, registration });
}
