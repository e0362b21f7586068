// One codemode script or one tool search, under Node, with the engine of Pi's package. It speaks lines of JSON: the
// first that it reads is the job, and each further one is the result of a call that it has asked the host to make, or
// says that a pending namespace has settled.

import type { Foreign } from "./extensions/types.ts";

interface Job {
  tools: Foreign[];
  search?: { query: string; limit?: number };
  id: string;
  code: string;
  /** The session's entries that hold what earlier scripts stored. */
  stored: unknown[];
  /** The namespaces whose tools are still coming. */
  pending: { name: string; description: string | null }[];
  /** Each with whether it can be called. */
  models: [Foreign, boolean][];
}

const { process } = globalThis as Foreign;
const PI = "/opt/picket/node_modules/@earendil-works/pi-coding-agent";
const waiting = new Map<number | string, (result: Foreign) => void>();
let lastId = 0;

function say(message: object, then?: () => void): void {
  process.stdout.write(`${JSON.stringify(message)}\n`, then);
}

async function ask(message: object, signal?: AbortSignal): Promise<[number, Foreign]> {
  const id = ++lastId;
  signal?.addEventListener("abort", () => waiting.has(id) && say({ type: "cancel", id }));
  say({ ...message, id });
  const result = await new Promise<Foreign>((resolve) => waiting.set(id, resolve));
  waiting.delete(id);
  return [id, result];
}

async function executeTool(job: Job, name: string, args: unknown, signal?: AbortSignal): Promise<object> {
  const [id, result] = await ask({ type: "call", name, arguments: args ?? {} }, signal);
  return { toolCall: { id: `${job.id}/${id}` }, result, isError: result.isError === true };
}

/** What the engine builds `models` from. The host makes the requests. */
function modelRegistry({ models }: Job): object {
  const list = (onlyAvailable: boolean) => (type: string, provider?: string) =>
    models.flatMap(([model, isAvailable]) =>
      (model.type ?? "chat") === type && (!provider || model.provider === provider) && (isAvailable || !onlyAvailable)
        ? [model]
        : []
    );
  const perform =
    (type: string) => async ({ provider, id }: Foreign, context: unknown, { signal, ...options }: Foreign) =>
      (await ask({ type: "task", provider, model: id, task: { type, context, options } }, signal))[1];
  return {
    getModelsOfType: list(false),
    getAvailableOfType: list(true),
    getModelOfType: (type: string, provider: string, id: string) =>
      list(false)(type, provider).find((model) => model.id === id),
    classify: perform("classifier"),
    generateImages: perform("image"),
  };
}

/** Pi's `PendingNamespace`. When it settles, the host sends all the tools that can be called by then. */
function pendingNamespace({ name, description }: Job["pending"][number], take: (tools: Foreign[]) => void): object {
  const ready = new Promise<Foreign>((resolve) => waiting.set(name, resolve)).then(({ error, callable }) => {
    take(callable);
    if (error !== null) throw new Error(error);
  });
  ready.catch(() => {});
  return { namespace: { name, description: description ?? undefined }, ready };
}

async function runScript(job: Job): Promise<object> {
  // Before the first wait, since the host may tell of one at once.
  const pending = job.pending.map((namespace) => pendingNamespace(namespace, (tools) => job.tools = tools));
  const { executeCodemode } = await import(`${PI}/dist/extensions/codemode/execute.js`);
  const { createMcpResultSchema } = await import(`${PI}/../pi-mcp/dist/result-schema.js`);
  // The engine knows this schema, and shows its types once for all tools.
  const withKnownSchema = (tool: Foreign) =>
    tool.name.startsWith("mcp__") && tool.outputSchema?.properties
      ? { ...tool, outputSchema: createMcpResultSchema(tool.outputSchema.properties.structuredContent) }
      : tool;
  const context = {
    get tools() {
      return job.tools.map(withKnownSchema);
    },
    executeTool: (name: string, args: unknown, options?: Foreign) => executeTool(job, name, args, options?.signal),
    sessionManager: { getBranch: () => job.stored, getSessionId: () => undefined },
    modelRegistry: modelRegistry(job),
  };
  return executeCodemode(job.id, job, undefined, (result: object) => say({ type: "update", result }), context, {
    models: true,
    getPendingNamespaces: () => pending,
    appendEntry: (_: string, data: unknown) => say({ type: "store", data }),
    getToolNamespace: (name: string) => job.tools.find((tool) => tool.name === name)?.namespace,
    getToolGuidelines: () => new Map(job.tools.map((tool) => [tool.name, tool.promptGuidelines ?? []])),
  });
}

async function search({ tools }: Job, { query, limit = 8 }: NonNullable<Job["search"]>): Promise<object> {
  const { searchCatalog } = await import(`${PI}/../pi-codemode/dist/discovery.js`);
  const catalog = {
    tools: tools.map((tool) => ({ ...tool, inputSchema: tool.parameters, namespace: tool.namespace?.name })),
    namespaces: tools.flatMap((tool) => tool.namespace ?? []),
  };
  return { details: searchCatalog(catalog, query, limit).map((tool: Foreign) => tool.name) };
}

async function work(job: Job): Promise<void> {
  const result = await Promise.try(() => job.search ? search(job, job.search) : runScript(job))
    .catch((error) => ({ content: [{ type: "text", text: String(error?.message ?? error) }], isError: true }));
  say({ type: "done", result }, () => process.exit(0));
}

process.getBuiltinModule("readline").createInterface({ input: process.stdin }).on("line", (line: string) => {
  const message = JSON.parse(line);
  if ("tools" in message) void work(message);
  else if ("settled" in message) waiting.get(message.settled)?.(message);
  else waiting.get(message.id)?.(message.result);
});
