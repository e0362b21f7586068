// Pi's syntax for a configured value, resolved in this zone: `$NAME` is the zone's variable, `!command` runs here.

const REFERENCE = /\$(?:([$!])|\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))/g;
const COMMAND_TIMEOUT_MS = 45_000;

/** Whether `text` can be resolved, as far as that is known without running anything. */
export function isSet(text: string): boolean {
  if (text.startsWith("!")) return true;
  return [...text.matchAll(REFERENCE)].every(([, escaped, braced, bare]) => escaped || Deno.env.get(braced ?? bare));
}

export async function resolve(text: string): Promise<string> {
  if (text.startsWith("!")) {
    const options = { args: ["-c", text.slice(1)], signal: AbortSignal.timeout(COMMAND_TIMEOUT_MS) };
    const { success, stdout } = await new Deno.Command("/bin/sh", options).output();
    const value = success && new TextDecoder().decode(stdout).trim();
    if (!value) throw new Error("its command failed in the sandbox, or printed nothing");
    return value;
  }
  return text.replace(REFERENCE, (_, escaped?: string, braced?: string, bare?: string) => {
    const name = braced ?? bare ?? "";
    const value = escaped ?? Deno.env.get(name);
    if (!value) throw new Error(`${name} is not set in this zone. Grant it in policy.toml, as [secrets.${name}]`);
    return value;
  });
}

export async function resolveAll(values: Record<string, string | null> = {}): Promise<Record<string, string>> {
  const resolved: Record<string, string> = {};
  for (const [name, text] of Object.entries(values)) if (typeof text === "string") resolved[name] = await resolve(text);
  return resolved;
}
