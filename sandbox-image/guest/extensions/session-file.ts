// The session's file, for extensions that read it. The host's own stays out of reach. This is a copy at the same
// path, made from the entries that the zone has, and kept current from the first time that the path is asked for.

const FOLDER = Deno.env.get("PICKET_SESSIONS");
let copy: { path: string; entries: number } | undefined;

export function isCopied(): boolean {
  return copy !== undefined;
}

export function forgetCopy(): void {
  if (copy) copy.path = "";
}

export function writeCopy(path: string | null, header: unknown, entries: () => unknown[]): void {
  if (!FOLDER || !path?.startsWith(`${FOLDER}/`)) return;
  const [all, known] = [entries(), copy?.path === path ? copy.entries : undefined];
  if (known === all.length) return;
  const lines = (known === undefined ? [header, ...all] : all.slice(known)).map((line) => `${JSON.stringify(line)}\n`);
  try {
    Deno.mkdirSync(path.slice(0, path.lastIndexOf("/")), { recursive: true });
    Deno.writeTextFileSync(path, lines.join(""), { append: known !== undefined });
    copy = { path, entries: all.length };
  } catch {
    // The zone's memory is full, or an extension has put something in the way. Reading the file says so.
    forgetCopy();
  }
}
