// An extension's OAuth flow. It runs here, and the host asks the user.

import type { Foreign } from "../extensions/types.ts";
import type { LoginJob } from "../messages/models.ts";
import { report } from "./host.ts";
import { registered } from "./providers.ts";

export async function login({ job, provider }: LoginJob, signal: AbortSignal): Promise<Foreign> {
  const oauth = registered.get(provider)?.oauth;
  if (!oauth) throw new Error(`the provider ${provider} has no login`);
  const tokens = await oauth.login({
    signal,
    // This fails only once the user has left the login.
    notify: (event) => void report(job, { type: "tell", text: describe(event) }).catch(() => {}),
    async prompt({ message, options = [], signal: withdrawn }) {
      const choices = options.map((option: Foreign) => String(option.label));
      const answer = await report(job, { type: "ask", text: String(message), choices }, withdrawn);
      const chosen = choices.length > 0 ? options[choices.indexOf(answer)]?.id : answer;
      if (typeof chosen !== "string") throw new Error("the login was cancelled");
      return chosen;
    },
  });
  if (typeof tokens !== "object" || !tokens) throw new Error("the extension's login returned no tokens");
  return { ...tokens, type: "oauth" };
}

function describe(event: Foreign): string {
  switch (event.type) {
    case "auth_url":
      return `Open ${event.url}\n${event.instructions ?? ""}`.trim();
    case "device_code":
      return `Open ${event.verificationUri} and enter the code ${event.userCode}`;
    default:
      return [event.message, ...(event.links ?? []).map((link: Foreign) => link.url)].join("\n");
  }
}
