// Sends what zones have changed in a draft, as `far/homecoming.rs` reads it.

import type { Stream } from "../link.ts";
import type { Item } from "../messages/courier.ts";
import { Folder, type Found } from "./folder.ts";
import { breathe, loadNotes, saveNotes } from "./store.ts";

const MOST_DEPTH = 120;
/** A file that is this fresh could change again and keep its stamp. */
const TICK_MILLISECONDS = 25;
/** The note for a path that the host may or may not have. It equals no stamp. */
const UNSURE = "";

/** By folder, the notes that hold once the host has stored the last collection. */
const unsettled = new Map<string, Map<string, string>>();

export async function collect(folder: string, stream: Stream): Promise<void> {
  const [known, now] = [loadNotes(folder), new Map<string, string>()];
  const changed: string[] = [];
  using root = Folder.at(folder);
  await walk(root, "", known, now, changed);
  const gone = [...known.keys()].filter((path) => !now.has(path));
  unsettled.delete(folder);
  if (changed.length + gone.length > 0) {
    [...changed, ...gone].forEach((path) => known.set(path, UNSURE));
    saveNotes(folder, known);
  }
  const packed = ReadableStream.from(records(folder, changed, gone, now)).pipeThrough(new CompressionStream("gzip"));
  for await (const chunk of packed) if (!await stream.write(chunk)) return;
  if (changed.length + gone.length > 0) unsettled.set(folder, now);
}

export function settle(folder: string): void {
  const notes = unsettled.get(folder);
  if (notes) saveNotes(folder, notes);
  unsettled.delete(folder);
}

async function walk(
  folder: Folder,
  prefix: string,
  known: Map<string, string>,
  now: Map<string, string>,
  changed: string[],
  depth = 1,
): Promise<void> {
  for (const name of folder.names()) {
    const [path, found] = [prefix + name, folder.look(name)];
    if (!found?.kind) continue;
    using inner = found.kind === "folder" ? folder.folder(name) : undefined;
    // By this standard mark, a tool says that it can make the folder again. Cargo's `target` has it.
    if (!known.has(path) && inner?.look("CACHEDIR.TAG")) continue;
    now.set(path, isFresh(found) ? UNSURE : found.stamp);
    if (known.get(path) !== found.stamp) changed.push(path);
    if (inner?.look(".") && depth < MOST_DEPTH) await walk(inner, `${path}/`, known, now, changed, depth + 1);
    else if (found.kind === "folder") {
      // What cannot be looked at has not been deleted.
      for (const [other, note] of known) if (other.startsWith(`${path}/`)) now.set(other, note);
    }
    await breathe();
  }
}

function isFresh({ kind, modified }: Found): boolean {
  return kind !== "folder" && Math.abs(Date.now() - modified) < TICK_MILLISECONDS;
}

/** What changes while it is read is sent as it is, and again the next time. */
async function* records(
  root: string,
  changed: string[],
  gone: string[],
  now: Map<string, string>,
): AsyncGenerator<Uint8Array<ArrayBuffer>> {
  const line = (item: Pick<Item, "path" | "kind"> & Partial<Item>) =>
    new TextEncoder().encode(`${JSON.stringify({ mode: 0, size: 0, content: "", ...item })}\n`);
  for (const path of changed) {
    const above = path.split("/");
    const name = above.pop()!;
    using parent = above.reduce<Folder | undefined>((outer, part) => {
      using left = outer;
      return left?.folder(part);
    }, Folder.at(root));
    const target = parent?.target(name);
    using file = target === undefined ? parent?.file(name) : undefined;
    const found = file?.describe() ?? parent?.look(name);
    if (target !== undefined) yield line({ path, kind: "link", content: target });
    else if (found?.kind === "folder") yield line({ path, kind: "folder", mode: found.mode });
    else if (file && found?.kind === "file") {
      yield line({ path, kind: "file", mode: found.mode, size: found.size });
      for (let left = found.size; left > 0; await breathe()) {
        const read = file.read(left);
        const bytes = read.length > 0 ? read : new Uint8Array(Math.min(left, 1 << 16));
        left -= bytes.length;
        yield bytes;
      }
    } else now.set(path, UNSURE);
  }
  for (const path of gone) yield line({ path, kind: "gone" });
  yield new Uint8Array([10]);
}
