// The host's list of providers and models, for getters that cannot wait.

import { library } from "../extensions/libraries.ts";
import type { Foreign } from "../extensions/types.ts";
import type { Catalogue, ListedProvider } from "../messages/models.ts";

let providers = new Map<string, ListedProvider>();

export function setCatalogue(catalogue: Catalogue): void {
  providers = new Map(catalogue.providers.map((provider) => [provider.id, provider]));
}

/** Shows the zone's own change at once. The host's next list replaces it. */
export function foresee(id: string, provider: ListedProvider | undefined): void {
  if (provider) providers.set(id, provider);
  else providers.delete(id);
}

export function listed(id: string): ListedProvider | undefined {
  return providers.get(id);
}

export function allListed(): ListedProvider[] {
  return [...providers.values()];
}

export function modelsOf(provider: ListedProvider | undefined): Foreign[] {
  return provider ? provider.models ?? library("pi-ai").getModels(provider.id) : [];
}

export function availableOf(provider: ListedProvider): Foreign[] {
  const available = new Set(provider.available);
  return available.size > 0 ? modelsOf(provider).filter((model) => available.has(model.id)) : [];
}

/** The models of one of Pi's types. */
export function ofType(provider: ListedProvider, type: string, onlyAvailable: boolean): Foreign[] {
  if (type === "chat") return onlyAvailable ? availableOf(provider) : modelsOf(provider);
  return provider.others.flatMap(([model, isAvailable]: Foreign) =>
    model.type === type && (isAvailable || !onlyAvailable) ? [model] : []
  );
}

/** Whether the provider's key is one of the host's, which a zone knows only as a placeholder. */
export function hostHasKey(id: string): boolean {
  const source = listed(id)?.source;
  return !!source && source !== "login" && source !== "extension";
}
