// What a request to one of this zone's providers carries: the zone's own key or tokens, and its headers.

import type { Foreign } from "../extensions/types.ts";
import type { Authorize, ZoneAuth } from "../messages/models.ts";
import type { OAuth } from "./forms.ts";
import { ask } from "./host.ts";
import { registered } from "./providers.ts";

/** Tokens are refreshed this long before they expire. */
const MARGIN_MS = 60_000;
const REFRESH_TIMEOUT_MS = 30_000;

export async function authorize({ provider: id, model, needsKey }: Authorize, signal: AbortSignal): Promise<ZoneAuth> {
  const provider = registered.get(id);
  if (!provider) throw new Error(`the provider ${id} is no longer registered`);
  const headers = await provider.headers(model);
  if (!needsKey) return { headers };
  const tokens = provider.oauth && await freshTokens(id, provider.oauth);
  const auth = await (tokens ? provider.oauth?.toAuth(tokens) : provider.key(signal));
  const all = Object.entries({ ...headers, ...auth?.headers }).filter(([, value]) => typeof value === "string");
  return { apiKey: auth?.apiKey, baseUrl: auth?.baseUrl, headers: Object.fromEntries(all) as Record<string, string> };
}

const fetching = new Map<string, Promise<Foreign>>();

/** One at a time, and to the end even if the request is aborted: a refresh token may be good only once. */
function freshTokens(provider: string, oauth: OAuth): Promise<Foreign> {
  const fetchTokens = async () => {
    const stored = await ask({ type: "tokens", provider });
    if (!stored || !(stored.expires <= Date.now() + MARGIN_MS)) return stored;
    const tokens = { ...await oauth.refresh(stored, AbortSignal.timeout(REFRESH_TIMEOUT_MS)), type: "oauth" };
    await ask({ type: "saveTokens", provider, tokens });
    return tokens;
  };
  const pending = fetching.get(provider) ?? fetchTokens().finally(() => fetching.delete(provider));
  fetching.set(provider, pending);
  return pending;
}
