// What takes the place of parts of Pi's SDK, both in the guest and in a Node program that an extension starts.

import type { Foreign } from "./types.ts";

const TOOLS = ["Read", "Bash", "Edit", "Write", "Grep", "Find", "Ls"];

type Create = (factory: string, cwd: string, options?: Foreign) => Foreign;

/** The exports that make built-in tools, with `create` making each. */
export function toolFactories(pi: () => Foreign, create: Create, folder: () => string): Record<string, Foreign> {
  const factories = TOOLS.flatMap((tool) => [`create${tool}Tool`, `create${tool}ToolDefinition`]);
  const set = (...tools: string[]) => (cwd: string, options?: Foreign) =>
    tools.map((tool) => create(`create${tool}Tool`, cwd, options?.[tool.toLowerCase()]));
  return {
    ...Object.fromEntries(
      factories.map((name) => [name, (cwd: string, options?: Foreign) => create(name, cwd, options)]),
    ),
    createCodingTools: set("Read", "Bash", "Edit", "Write"),
    createReadOnlyTools: set("Read", "Grep", "Find", "Ls"),
    /** A session would make built-in tools of its own, which run in this zone. It gets these in their place. */
    createAgentSession(options: Foreign = {}): Promise<Foreign> {
      const cwd = options.cwd ?? options.sessionManager?.getCwd() ?? folder();
      const builtIn = TOOLS.map((tool) => ({ ...create(`create${tool}ToolDefinition`, cwd), defaultActive: false }));
      return pi().createAgentSession({ ...options, customTools: [...builtIn, ...options.customTools ?? []] });
    },
  };
}

/** Gives each `ModelRuntime`, and so each `createAgentSession`, these providers by their ids. */
export function addProviders(ModelRuntime: Foreign, providers: () => Foreign, streamSimple: Foreign): void {
  const create = ModelRuntime.create.bind(ModelRuntime);
  ModelRuntime.create = async (options: Foreign) => {
    const runtime = await create(options);
    for (const [id, provider] of Object.entries<object>(await providers())) {
      runtime.registerProvider(id, { ...provider, streamSimple });
    }
    return runtime;
  };
}
