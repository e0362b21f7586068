// `pi.registerMcpServer` and its kin. The host connects; this zone knows only the servers of its own extensions.

import { emit } from "./events.ts";
import { current, type Loaded } from "./generation.ts";
import { need, send } from "./host.ts";
import type { Foreign } from "./types.ts";

/** The host expands nothing that a zone has written. */
function expanded(values: Record<string, string> = {}): Record<string, string> {
  const fill = (text: string) => text.replace(/\$\{(\w+)\}/g, (_, name) => Deno.env.get(name) ?? "");
  return Object.fromEntries(Object.entries(values).map(([key, text]) => [key, fill(String(text))]));
}

export function servers(extension: Loaded) {
  const known = extension.generation.servers;
  const list = () => structuredClone([...known.values()]);
  function set(name: string, config?: Foreign): void {
    need("callTools", extension, "registerMcpServer");
    if (config) known.set(name, { name, config: structuredClone(config), extensionPath: extension.path });
    else known.delete(name);
    config &&= { ...config, env: expanded(config.env), headers: expanded(config.headers) };
    void send(extension, { method: "mcpServer", params: { extension: extension.index, name, config } });
    if (!current.isLoading) {
      void emit({ type: "mcp_servers_change", servers: list() }, [0, Infinity], new AbortController().signal);
    }
  }
  return { registerMcpServer: set, unregisterMcpServer: (name: string) => set(name), getMcpServers: list };
}
