// Decision and image models: calls to them through the host, and the ones that this zone's extensions implement.

import { describe } from "../extensions/host.ts";
import type { Foreign } from "../extensions/types.ts";
import type { TaskJob } from "../messages/models.ts";
import { authorize } from "./auth.ts";
import { placeholder } from "./fetch.ts";
import { ask } from "./host.ts";
import { registered } from "./providers.ts";

/** As in Pi, a failure is a result too. */
export function perform(type: "classifier" | "image") {
  return async ({ api, provider, id }: Foreign, context: Foreign, { signal, ...given }: Foreign = {}) => {
    const { temperature, aspectRatio, size, timeoutMs, maxRetries, sessionId } = given;
    const task: Foreign = {
      type,
      context,
      options: { temperature, aspectRatio, size, timeoutMs, maxRetries, sessionId },
    };
    try {
      return await ask({ type: "task", provider, model: id, task }, signal);
    } catch (error) {
      const ending = { stopReason: signal?.aborted ? "aborted" : "error", errorMessage: describe(error) };
      const nothing = type === "image" ? { output: [] } : { answers: {} };
      return { api, provider, model: id, ...nothing, ...ending, timestamp: Date.now() };
    }
  };
}

export async function runTask(job: TaskJob, signal: AbortSignal): Promise<Foreign> {
  const [model, { type, context, options }]: Foreign[] = [job.model, job.task];
  const auth = await authorize({ provider: model.provider, model: model.id, needsKey: job.needsKey }, signal);
  const apiKey = job.needsKey ? auth.apiKey : placeholder(model.provider);
  const { config, native } = registered.get(model.provider) ?? {};
  const [table, method] = type === "image" ? ["images", "generateImages"] : ["classifiers", "classify"];
  const placed = { ...model, baseUrl: auth.baseUrl ?? model.baseUrl };
  const all = { ...options, apiKey, headers: auth.headers, signal };
  return await (native ?? config[table][model.api])[method](placed, context, all);
}
