// `ctx.modelRegistry`, and the same models for the sessions that an extension makes with Pi's SDK.

import { describe, has, need, unsupported } from "../extensions/host.ts";
import { addProviders } from "../extensions/sdk.ts";
import type { Extension, Foreign } from "../extensions/types.ts";
import { authorize } from "./auth.ts";
import { allListed, availableOf, hostHasKey, listed, modelsOf, ofType } from "./catalogue.ts";
import { complete, stream } from "./complete.ts";
import { placeholder } from "./fetch.ts";
import { ask } from "./host.ts";
import { refresh, registered } from "./providers.ts";
import { perform } from "./tasks.ts";

/** Pi's names for the host's key sources. */
const SOURCES: Record<string, string> = {
  flag: "runtime",
  models_json: "models_json_key",
  extension: "fallback",
  environment: "environment",
  cloud: "environment",
};

async function requestAuth(provider: string, model = ""): Promise<Foreign> {
  if (!listed(provider)?.source) throw new Error(`No API key for ${provider}. Run \`pi auth login ${provider}\``);
  if (hostHasKey(provider) || !registered.has(provider)) return { apiKey: placeholder(provider) };
  return await authorize({ provider, model, needsKey: true }, new AbortController().signal);
}

export function createRegistry(extension: Extension, registrars: object): Foreign {
  const calling = (name: string, run: typeof stream) => (model: Foreign, context: Foreign, options?: Foreign) => {
    need("models", extension, `modelRegistry.${name}`);
    if (options?.fetch) unsupported(extension, `its own fetch in modelRegistry.${name}`);
    return run(model, context, options);
  };
  const auth = (provider: string, model?: string) => {
    need("models", extension, "modelRegistry.getApiKeyAndHeaders");
    return requestAuth(provider, model);
  };
  const getAll = () => allListed().flatMap(modelsOf);
  const getAvailable = () => allListed().flatMap(availableOf);
  const find = (provider: string, id: string) => modelsOf(listed(provider)).find((model) => model.id === id);
  const typed = (onlyAvailable: boolean) => (type: string, id?: string) =>
    allListed().flatMap((provider) => !id || provider.id === id ? ofType(provider, type, onlyAvailable) : []);
  const findOfType = (type: string, provider: string, id: string) =>
    typed(false)(type, provider).find((model) => model.id === id);
  return {
    ...registrars,
    getAll,
    getAvailable,
    find,
    findOfType,
    getModelOfType: findOfType,
    getModelsOfType: typed(false),
    getAvailableOfType: (type: string, provider?: string) => Promise.resolve(typed(true)(type, provider)),
    getError: () => undefined,
    async refresh() {
      if (has("models")) await Promise.all([ask({ type: "refresh" }), ...[...registered.keys()].map(refresh)]);
      return { aborted: false, errors: new Map() };
    },

    hasConfiguredAuth: (model: Foreign) => !!listed(model.provider)?.source,
    isUsingOAuth: (model: Foreign) => ["login", "account"].includes(listed(model.provider)?.source ?? ""),
    getProviderAuthStatus(provider: string) {
      const source = listed(provider)?.source;
      return source ? { configured: true, source: SOURCES[source] ?? "stored" } : { configured: false };
    },
    async getApiKeyAndHeaders(model: Foreign) {
      try {
        return { ok: true, ...await auth(model.provider, model.id) };
      } catch (error) {
        return { ok: false, error: describe(error) };
      }
    },
    getProviderAuth: async (provider: string) => listed(provider)?.source ? { auth: await auth(provider) } : undefined,
    getApiKeyForProvider: async (provider: string) =>
      listed(provider)?.source ? (await auth(provider)).apiKey : undefined,

    getProviderDisplayName: (provider: string) => listed(provider)?.name ?? provider,
    getProvider(id: string) {
      const [provider, run] = [listed(id), calling("stream", stream)];
      return provider &&
        { id, name: provider.name, auth: {}, getModels: () => modelsOf(listed(id)), stream: run, streamSimple: run };
    },
    getRegisteredProviderIds: () => [...registered.keys()],
    getRegisteredProviderConfig: (id: string) => registered.get(id)?.config,
    getRegisteredNativeProvider: (id: string) => registered.get(id)?.native,

    stream: calling("stream", stream),
    streamSimple: calling("streamSimple", stream),
    complete: calling("complete", complete),
    classify: calling("classify", perform("classifier")),
    generateImages: calling("generateImages", perform("image")),
  };
}

/** The host's available models, as `registerProvider` of Pi's SDK takes them. */
export function sharedProviders(): Record<string, object> {
  const shared = (has("models") ? allListed() : []).flatMap((provider) => {
    // Pi wants an address even for a model that it does not call itself.
    const models = availableOf(provider).map((model) => ({
      ...model,
      baseUrl: model.baseUrl || "http://host.invalid",
    }));
    const apiKey = placeholder(provider.id);
    return models.slice(0, 1).map(({ api, baseUrl }) => [provider.id, { api, baseUrl, models, apiKey }]);
  });
  return Object.fromEntries(shared);
}

export function shareModels({ ModelRuntime }: Foreign): void {
  addProviders(ModelRuntime, sharedProviders, stream);
}
