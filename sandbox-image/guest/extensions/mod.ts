// Hosts Pi extensions in a zone. `pi.*` and `ctx.*` are implemented here, over the link; the host checks every call.

import { type Handlers, notify } from "../link.ts";
import { offerCommand } from "../child/serve.ts";
import type { Requests } from "../messages/extension.ts";
import { overrideToolFactories } from "./builtins.ts";
import { deliver } from "./bus.ts";
import { keepBytecode } from "./compiled.ts";
import { current } from "./generation.ts";
import { report, updates } from "./host.ts";
import { run } from "./jobs.ts";
import { node, whenNodeStarts } from "./libraries.ts";
import { load } from "./loader.ts";
import { apply } from "./mirror.ts";

const jobs = new Map<number, AbortController>();

overrideToolFactories();
whenNodeStarts(offerCommand);
// Node throws at once for a path that is not there, and extensions catch that. Deno's error would come later.
whenNodeStarts((process) => {
  const fs = process.getBuiltinModule("fs");
  const { watch } = fs;
  fs.watch = (path: unknown, ...rest: unknown[]) => (fs.statSync(path), watch(path, ...rest));
});

// What one extension leaves uncaught must not end the others.
function uncaught(event: Event, error: unknown): void {
  event.preventDefault();
  event.stopImmediatePropagation();
  const stack = error instanceof Error ? error.stack : undefined;
  report(current.extensions.find(({ path }) => stack?.includes(path)), "uncaught", error);
}
addEventListener("error", (event) => uncaught(event, event.error));
addEventListener("unhandledrejection", (event) => uncaught(event, event.reason));

for (const level of ["debug", "log", "info", "warn", "error"] as const) {
  console[level] = (...parts) => notify({ method: "print", params: { text: node("util").format(...parts) } });
}

export const handlers: Handlers<Requests> = {
  "extension.load": load,
  "extension.mirror": apply,
  "extension.start": async ({ id, job }, givenUp) => {
    const controller = new AbortController();
    givenUp.addEventListener("abort", () => controller.abort());
    jobs.set(id, controller);
    try {
      return await run(id, job, controller.signal);
    } finally {
      jobs.delete(id);
      keepBytecode();
    }
  },
  "extension.abort": ({ id }) => jobs.get(id)?.abort(),
  "extension.broadcast": ({ channel, data }) => deliver(channel, data ?? undefined),
  "extension.toolProgress": ({ call, update }) => void updates.run(call, update),
  "extension.ping": () => {},
};
