// The parts of the volume that no zone reaches, and their upkeep.

const DAY = 24 * 3600 * 1000;
/** How long unused content is kept for a later run. */
const KEPT = 14 * DAY;

let lastBreath = Date.now();

/** Long work calls this, so that the lease is renewed meanwhile. */
export async function breathe(): Promise<void> {
  if (Date.now() - lastBreath < 200) return;
  await new Promise((resume) => setTimeout(resume));
  lastBreath = Date.now();
}

/** Whether `path` exists. It then counts as used today. */
export function touch(path: string): boolean {
  try {
    Deno.utimeSync(path, new Date(), new Date());
    return true;
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return false;
    throw error;
  }
}

/** What is known of each path in a folder. It lies beside the folder, where a later courier finds it. */
export function loadNotes(folder: string): Map<string, string> {
  return new Map(touch(`${folder}.notes`) ? JSON.parse(Deno.readTextFileSync(`${folder}.notes`)) : []);
}

export function saveNotes(folder: string, notes: Map<string, string>): void {
  const draft = `${folder}.${crypto.randomUUID()}`;
  Deno.writeTextFileSync(draft, JSON.stringify([...notes]));
  Deno.renameSync(draft, `${folder}.notes`);
}

/** Deletes a file or a tree, whatever modes it has. */
export async function discard(path: string): Promise<void> {
  const script = 'rm -rf "$0" || { chmod -R u+rwX "$0"; rm -rf "$0"; }';
  await new Deno.Command("/bin/sh", { args: ["-c", script, path] }).output();
}

/** What is in `folder`, with the time of its last use, newest first. */
export function byAge(folder: string): { path: string; used: number }[] {
  const entries = Array.from(Deno.readDirSync(folder), ({ name }) => `${folder}/${name}`).flatMap((path) => {
    try {
      return [{ path, used: Deno.lstatSync(path).mtime?.getTime() ?? 0 }];
    } catch {
      // Another run's courier was quicker.
      return [];
    }
  });
  return entries.sort((a, b) => b.used - a.used);
}

/** Once a day, removes content that no run has used for long, and the folders of runs that died. */
export async function sweep(): Promise<void> {
  const isOlder = (span: number) => ({ used }: { used: number }) => Date.now() - used > span;
  if (byAge(".").some((entry) => entry.path === "./swept" && !isOlder(DAY)(entry))) return;
  Deno.writeTextFileSync("swept", ".");
  for (const { path } of byAge("blobs").filter(isOlder(KEPT))) await Deno.remove(path).catch(() => {});
  for (const { path } of byAge("trees").filter(isOlder(KEPT))) {
    // Half a tree must not keep its name.
    await Deno.rename(path, `${path}.old`).then(() => discard(`${path}.old`), () => {});
  }
  for (const { path } of byAge("runs").filter(isOlder(DAY))) {
    const leases = byAge(path).filter((entry) => entry.path.includes("/lease-"));
    if (leases.flatMap((lease) => byAge(lease.path)).every(isOlder(DAY))) await discard(path);
  }
}
