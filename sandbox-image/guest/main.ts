// The program that runs in every zone. It does what the host asks, and ends when the link closes.

import { type Handler, serve } from "./link.ts";
import { exit } from "./pipes.ts";

/**
 * The module that exports the `handlers` for each method prefix. It is imported on first use, and must not wait for the
 * host while it loads.
 */
const AREAS: Record<string, string> = {
  census: "./census.ts",
  extension: "./extensions/mod.ts",
  files: "./files.ts",
  models: "./models/mod.ts",
  network: "./relay.ts",
  process: "./process.ts",
  ui: "./ui/mod.ts",
};

const loaded = new Map<string, Record<string, Handler>>();

async function find(method: string): Promise<Handler> {
  const [area] = method.split(".", 1);
  if (!loaded.has(area) && area in AREAS) loaded.set(area, (await import(AREAS[area])).handlers);
  const handler = loaded.get(area)?.[method];
  if (!handler) throw new Error(`the guest has no handler for ${method}`);
  return handler;
}

// Deno starts outside the workspace, so that no package.json or .npmrc there configures it.
const folder = Deno.env.get("PICKET_CWD") ?? "/";
Deno.chdir(folder);
Deno.env.set("PWD", folder);
try {
  Deno.mkdirSync(`${Deno.env.get("HOME")}/.pi/agent`, { recursive: true });
} catch (error) {
  // Whatever an earlier run left in the home, the zone must still start.
  console.error(error);
}

// The tools zone has nothing else to do until the model's first answer.
if (Deno.env.get("PICKET_ZONE") === "tools") void find("process.spawn");
await serve(find);
exit(0);
