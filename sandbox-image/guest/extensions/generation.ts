// One run of the zone's factories, and what they registered. A new session or a reload makes the next.

import type { ExtensionFile } from "../messages/extension.ts";
import type { Extension, Foreign } from "./types.ts";

export type Handler = (event: Foreign, context: Foreign) => Foreign;

export class Loaded implements Extension {
  readonly path: string;
  readonly sourceInfo: unknown;
  readonly handlers = new Map<string, { handler: Handler }[]>();
  readonly tools = new Map<string, Foreign>();
  readonly commands = new Map<string, Foreign>();
  readonly flags = new Map<string, Foreign>();
  /** The host's answers to what the factory registered. */
  readonly registrations: Promise<unknown>[] = [];
  state: "loading" | "active" | "failed" = "loading";

  constructor(readonly generation: Generation, readonly index: number, file: ExtensionFile) {
    this.path = file.path;
    this.sourceInfo = file.sourceInfo;
  }

  get isCurrent(): boolean {
    return this.generation === current && this.state !== "failed";
  }

  assertActive(): void {
    if (this.state === "failed") throw new Error(`The extension ${this.path} failed to load, so its API is off.`);
    if (this.generation !== current) {
      // Published extensions recognise this error by its first sentence, which is Pi's.
      throw new Error(
        "This extension ctx is stale after session replacement or reload. After newSession, fork or switchSession, " +
          "use the ctx that withSession gets. After reload, return.",
      );
    }
  }

  /** `members`, made to throw once the extension is stale. Getters stay getters. */
  guard<Members extends object>(members: Members): Members {
    const guarded = {};
    for (const [name, { get, value }] of Object.entries(Object.getOwnPropertyDescriptors(members))) {
      const checked = (run: Foreign) => (...args: unknown[]) => (this.assertActive(), run(...args));
      const member = typeof value === "function"
        ? { value: checked(value), writable: true }
        : { get: checked(get ?? (() => value)) };
      Object.defineProperty(guarded, name, { ...member, enumerable: true, configurable: true });
    }
    return guarded as Members;
  }
}

export class Generation {
  /** Those whose factories have returned. */
  readonly extensions: Loaded[] = [];
  readonly listeners = new Set<{ channel: string; handler: (data: unknown) => unknown; extension: Loaded }>();
  readonly servers = new Map<string, object>();
  readonly pending = new Map<string, { namespace: Foreign; ready: Promise<void> }>();
  isLoading = true;

  extension(index: number): Loaded {
    const found = this.extensions.find((extension) => extension.index === index);
    if (!found) throw new Error("The extension is no longer loaded.");
    return found;
  }
}

export let current = new Generation();

export function startGeneration(): Generation {
  return current = new Generation();
}
