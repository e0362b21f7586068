// One codemode script or one tool search, under Node, with the engine of Pi's package. It speaks lines of JSON: the
// first that it reads is the job, and each further one is the result of a tool that it has asked the host to call.

import type { Foreign } from "./extensions/types.ts";

interface Job {
  tools: Foreign[];
  search?: { query: string; limit?: number };
  id: string;
  code: string;
  /** The session's entries that hold what earlier scripts stored. */
  stored: unknown[];
}

const { process } = globalThis as Foreign;
const PI = "/opt/picket/node_modules/@earendil-works/pi-coding-agent";
const waiting = new Map<number, (result: Foreign) => void>();
let lastId = 0;

function say(message: object, then?: () => void): void {
  process.stdout.write(`${JSON.stringify(message)}\n`, then);
}

async function executeTool(job: Job, name: string, args: unknown, signal?: AbortSignal): Promise<object> {
  const id = ++lastId;
  signal?.addEventListener("abort", () => waiting.has(id) && say({ type: "cancel", id }));
  say({ type: "call", id, name, arguments: args ?? {} });
  const result = await new Promise<Foreign>((resolve) => waiting.set(id, resolve));
  waiting.delete(id);
  return { toolCall: { id: `${job.id}/${id}` }, result, isError: result.isError === true };
}

async function runScript(job: Job): Promise<object> {
  const { executeCodemode } = await import(`${PI}/dist/extensions/codemode/execute.js`);
  const { createMcpResultSchema } = await import(`${PI}/../pi-mcp/dist/result-schema.js`);
  // The engine knows this schema, and shows its types once for all tools.
  for (const tool of job.tools.filter((tool) => tool.name.startsWith("mcp__") && tool.outputSchema?.properties)) {
    tool.outputSchema = createMcpResultSchema(tool.outputSchema.properties.structuredContent);
  }
  const context = {
    tools: job.tools,
    executeTool: (name: string, args: unknown, options?: Foreign) => executeTool(job, name, args, options?.signal),
    sessionManager: { getBranch: () => job.stored },
  };
  return executeCodemode(job.id, job, undefined, (result: object) => say({ type: "update", result }), context, {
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
  else waiting.get(message.id)?.(message.result);
});
