// The libraries that extensions import. Each is loaded when one of its exports is first used, not when it is imported.

import type { Foreign } from "./types.ts";

type Exports = Record<string | symbol, Foreign>;

/** A `node:` module. The first use starts Deno's Node layer, which is slow, so the guest imports none ahead of need. */
export function node(name: string): Foreign {
  const { process } = globalThis as Foreign;
  hasStarted = true;
  for (const setUp of nodeSetUps.splice(0)) setUp(process);
  return process.getBuiltinModule(name);
}

let hasStarted = false;

export function hasNodeStarted(): boolean {
  return hasStarted;
}

const nodeSetUps: ((process: Foreign) => void)[] = [];

/** Runs `setUp` before any extension uses a `node:` module. */
export function whenNodeStarts(setUp: (process: Foreign) => void): void {
  nodeSetUps.push(setUp);
}

export function requireFromImage(name: string): Foreign {
  return node("module").createRequire("/opt/picket/node_modules/")(name);
}

/**
 * Pi ships its libraries bundled, in chunks that share their state. Those of typebox and pi-tui load in a
 * fraction of the time of the whole. Their names are those of the pinned release.
 */
const CHUNKS = "/opt/picket/node_modules/@earendil-works/pi-coding-agent/dist/bundle/chunks";
const TYPEBOX = "/opt/picket/typebox/chunk-BK73QR35.js";
let typebox: Exports;
const tui = () => requireFromImage(`${CHUNKS}/chunk-HXHRNNYN.js`).dist_exports;
const bundled = (name: string) => () => requireFromImage(`${CHUNKS}/virtual-modules-TB2JYE7P.js`).VIRTUAL_MODULES[name];

const SOURCES = {
  "typebox": () => typebox,
  "typebox/compile": bundled("typebox/compile"),
  "typebox/value": bundled("typebox/value"),
  "pi-tui": tui,
  "pi-agent-core": bundled("@earendil-works/pi-agent-core"),
  "pi-ai": bundled("@earendil-works/pi-ai"),
  "pi-ai/models": bundled("@earendil-works/pi-ai/models"),
  "pi-ai/oauth": bundled("@earendil-works/pi-ai/oauth"),
  "pi-ai/providers/all": bundled("@earendil-works/pi-ai/providers/all"),
  "pi-coding-agent": bundled("@earendil-works/pi-coding-agent"),
} satisfies Record<string, () => Exports>;

export type Library = keyof typeof SOURCES;

const loaded = new Map<Library, Exports>();
const setUps = new Map<Library, ((exports: Exports) => void)[]>();
const overrides = new Map<Library, Exports>();

/** A library as Pi ships it, loaded now if need be. */
export function library(name: Library): Exports {
  const known = loaded.get(name);
  if (known) return known;
  const exports = SOURCES[name]();
  loaded.set(name, exports);
  for (const setUp of setUps.get(name) ?? []) setUp(exports);
  return exports;
}

/** Runs `setUp` before any extension uses the library. */
export function whenLoaded(name: Library, setUp: (exports: Exports) => void): void {
  const known = loaded.get(name);
  if (known) setUp(known);
  else setUps.set(name, [...setUps.get(name) ?? [], setUp]);
}

/** Gives extensions these exports in place of the library's. Getters stay getters. */
export function override(name: Library, exports: object): void {
  overrides.set(name, Object.defineProperties(overrides.get(name) ?? {}, Object.getOwnPropertyDescriptors(exports)));
}

/** What module interop asks of every import, and no library exports. */
const PROBES: (string | symbol)[] = ["default", "then", "__esModule"];

function lazily(name: Library): Exports {
  const holder = (key: string | symbol): Exports => {
    const own = overrides.get(name) ?? {};
    return Object.hasOwn(own, key) || PROBES.includes(key) ? own : library(name);
  };
  return new Proxy({}, {
    get: (_, key) => holder(key)[key],
    has: (_, key) => key in holder(key),
    ownKeys: () => Object.keys(library(name)),
    getOwnPropertyDescriptor: (_, key) =>
      key in holder(key) ? { value: holder(key)[key], enumerable: true, configurable: true } : undefined,
  });
}

/** Every library under its present and its former names, for jiti. */
export async function virtualModules(): Promise<Record<string, Exports>> {
  typebox ??= (await import(TYPEBOX)).build_exports;
  const modules: Record<string, Exports> = {};
  for (const name of Object.keys(SOURCES) as Library[]) {
    const scopes = name.startsWith("typebox") ? ["", "@sinclair/"] : ["@earendil-works/", "@mariozechner/"];
    const exports = lazily(name);
    for (const scope of scopes) {
      modules[scope + name] = exports;
      if (name === "pi-ai") modules[`${scope}pi-ai/compat`] = exports;
    }
  }
  return modules;
}

// The one-line helpers that nearly every extension imports. With these, a simple one never loads the whole bundle.
override("pi-ai", {
  get Type() {
    return library("typebox").Type;
  },
  StringEnum(values: string[], { description, default: initial }: { description?: string; default?: string } = {}) {
    const notes = Object.entries({ description, default: initial }).filter(([, note]) => note);
    return library("typebox").Type.Unsafe({ type: "string", enum: values, ...Object.fromEntries(notes) });
  },
});
override("pi-coding-agent", {
  CONFIG_DIR_NAME: ".pi",
  defineTool: (tool: unknown) => tool,
  isToolCallEventType: (name: string, event: { toolName: string }) => event.toolName === name,
});

/** Takes these exports from the small chunk that has them, so that using one does not load the whole. */
function piece(name: Library, chunk: string, keys: string): void {
  let exports: Exports | undefined;
  for (const key of keys.split(" ")) {
    override(name, {
      get [key]() {
        return (exports ??= requireFromImage(`${CHUNKS}/chunk-${chunk}.js`) as Exports)[key];
      },
    });
  }
}

piece("pi-coding-agent", "PU26E4N6", "VERSION getAgentDir getDocsPath getExamplesPath getPackageDir getReadmePath");
piece(
  "pi-coding-agent",
  "ZGHME7ZA",
  "DEFAULT_MAX_BYTES DEFAULT_MAX_LINES formatSize truncateHead truncateLine truncateTail",
);
piece("pi-ai", "LPXNMA2W", "createAssistantMessageEventStream");
piece("pi-ai", "BW4FXMXN", "calculateCost");
