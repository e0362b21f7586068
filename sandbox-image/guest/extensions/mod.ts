// Hosts Pi extensions in a zone. `pi.*` and `ctx.*` are implemented here, over the link; the host checks every call.

import process from "node:process";
import type { Handlers } from "../link.ts";
import type { Requests } from "../messages/extension.ts";
import { overrideToolFactories } from "./builtins.ts";
import { deliver } from "./bus.ts";
import { current } from "./generation.ts";
import { passUpdate, report } from "./host.ts";
import { run } from "./jobs.ts";
import { load } from "./loader.ts";
import { apply } from "./mirror.ts";

const jobs = new Map<number, AbortController>();

overrideToolFactories();

// What one extension leaves uncaught must not end the others.
for (const event of ["uncaughtException", "unhandledRejection"]) {
  process.on(event, (error: unknown) => {
    const stack = error instanceof Error ? error.stack : undefined;
    report(current.extensions.find(({ path }) => stack?.includes(path)), event, error);
  });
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
    }
  },
  "extension.abort": ({ id }) => jobs.get(id)?.abort(),
  "extension.broadcast": ({ channel, data }) => deliver(channel, data ?? undefined),
  "extension.toolProgress": ({ call, update }) => passUpdate(call, update),
  "extension.ping": () => {},
};
