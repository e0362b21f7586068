// The types that the extension runtime shares with the other areas of the guest.

/** One of Pi's values, whose shape the extension and Pi's libraries agree on. */
// deno-lint-ignore no-explicit-any
export type Foreign = any;

/** What a loaded extension has registered. */
export interface Extension {
  /** Its place in the zone's list, by which the host knows it. */
  readonly index: number;
  readonly path: string;
  /** Pi's `ToolDefinition`s, renderers included. */
  readonly tools: Map<string, Foreign>;
}

/** The part of Pi's API that concerns models. It loads none of Pi's libraries before an extension needs one. */
export interface ModelsPlugin {
  /** `registerProvider` and `unregisterProvider`. The runtime makes them throw once the extension's `pi` is stale. */
  api(extension: Extension): Record<string, (...args: Foreign[]) => unknown>;
  /** `ctx.modelRegistry`. */
  registry(extension: Extension): Foreign;
  /** The extension's factory has returned, or has thrown. The load waits for this. */
  loaded?(extension: Extension, succeeded: boolean): void | Promise<void>;
  /** Every extension is about to be loaded afresh. */
  reset(): void;
}
