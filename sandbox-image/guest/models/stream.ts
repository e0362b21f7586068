// Runs an extension's `streamSimple` for the host, and reports its events as steps.

import { library } from "../extensions/libraries.ts";
import type { Foreign } from "../extensions/types.ts";
import type { StreamJob } from "../messages/models.ts";
import { authorize } from "./auth.ts";
import { placeholder } from "./fetch.ts";
import { report } from "./host.ts";
import { registered } from "./providers.ts";

export async function runStream(request: StreamJob, signal: AbortSignal): Promise<void> {
  const { job, needsKey, messages } = request;
  const model: Foreign = request.model;
  const auth = await authorize({ provider: model.provider, model: model.id, needsKey }, signal);
  const apiKey = needsKey ? auth.apiKey : placeholder(model.provider, job);
  const provider = registered.get(model.provider);
  const bearer = provider?.config?.authHeader ? { Authorization: `Bearer ${apiKey}` } : {};
  const options = {
    ...JSON.parse(JSON.stringify(request.options), (_, value) => value ?? undefined),
    apiKey,
    headers: { ...request.headers, ...auth.headers, ...bearer },
    signal,
    onPayload: async (payload: Foreign) => await report(job, { type: "payload", payload }) ?? undefined,
    onResponse: ({ status, headers }: Foreign) => report(job, { type: "response", status, headers: headers ?? {} }),
    onProviderStreamEvent: (event: Foreign) => report(job, { type: "event", event: event ?? null }),
  };
  const streamer = provider?.ownApis().includes(model.api) ? provider : library("pi-ai");
  const events = await streamer.streamSimple?.(
    { ...model, baseUrl: auth.baseUrl ?? model.baseUrl },
    { messages },
    options,
  );

  let opened = 0;
  const step = (step: Foreign) => report(job, { type: "step", step });
  for await (const event of events) {
    const index = event.contentIndex;
    // `partial` is live and may be ahead of the event, so a block is opened empty. Not every provider announces one.
    while (opened <= index) await step({ step: "open", block: emptied(event.partial.content[opened++]) });
    if (event.type === "start") await step({ step: "start" });
    else if (event.type.endsWith("_delta")) await step({ step: "delta", index, delta: event.delta });
    else if (event.type.endsWith("_end")) {
      await step({ step: "close", index, block: event.toolCall ?? event.partial.content[index] });
    } else if (event.type === "done") {
      return await step({ step: "finish", message: { ...event.message, stopReason: event.reason } });
    } else if (event.type === "error") {
      return await step({ step: "finish", message: { ...event.error, stopReason: event.reason ?? "error" } });
    }
  }
}

function emptied(block: Foreign): Foreign {
  const { type = "text", id, name } = block ?? {};
  return type === "toolCall" ? { type, id, name, arguments: {} } : { type };
}
