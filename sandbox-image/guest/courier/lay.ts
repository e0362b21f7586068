// Takes the host's content, and lays out what zones mount.

import type { Stream } from "../link.ts";
import type { Item, Parcel } from "../messages/courier.ts";
import { Folder } from "./folder.ts";
import { breathe, byAge, discard, loadNotes, saveNotes, touch } from "./store.ts";

const CACHES_KEPT = 4;
const NEWLINE = 10;

/** Gives the ids of the blobs that are lacking. With none, every parcel has been laid out. */
export async function lay(parcels: Parcel[], blobs: Stream): Promise<string[]> {
  await store(blobs);
  const lacking = new Set<string>();
  const has = (id: string) => touch(`blobs/${id}`) || !lacking.add(id);
  const lost = parcels.filter(({ purpose, folder }) => purpose === "changes" && !touch(folder));
  if (lost.length > 0) return lost.map(({ folder }) => folder);
  const opened = [];
  for (const parcel of parcels.filter(({ purpose, folder }) => purpose !== "shared" || !touch(folder))) {
    const items = parcel.lists.filter(has).flatMap((id): Item[] => JSON.parse(Deno.readTextFileSync(`blobs/${id}`)));
    for (const item of items.filter(({ kind, size }) => kind === "file" && size > 0)) {
      has(item.content);
      await breathe();
    }
    opened.push({ ...parcel, items });
  }
  if (lacking.size > 0) return [...lacking];

  for (const { purpose, folder, items } of opened) {
    if (purpose === "shared") await share(folder, items);
    else if (purpose === "cache") await makeCache(folder);
    else await update(folder, items, purpose === "home");
  }
  return [];
}

async function share(folder: string, items: Item[]): Promise<void> {
  const draft = `${folder}.${crypto.randomUUID()}`;
  await write(draft, items, () => {});
  await Deno.rename(draft, folder).catch((error) => touch(folder) ? discard(draft) : Promise.reject(error));
}

async function makeCache(folder: string): Promise<void> {
  Deno.mkdirSync(folder, { recursive: true });
  touch(folder);
  for (const { path } of byAge(`${folder}/..`).slice(CACHES_KEPT)) await discard(path);
}

/** A draft's notes are the stamps that the host knows of. A home's are the content that the host has given it. */
async function update(folder: string, items: Item[], isHome: boolean): Promise<void> {
  const notes = items.length > 0 ? loadNotes(folder) : new Map();
  const news = items.filter((item) => !isHome || notes.get(item.path) !== item.content);
  await write(folder, news, (item, stamp) => {
    if (stamp === undefined) notes.delete(item.path);
    else notes.set(item.path, isHome ? item.content : stamp);
  });
  if (news.length > 0) saveNotes(folder, notes);
}

async function write(folder: string, items: Item[], written: (item: Item, stamp?: string) => void): Promise<void> {
  Deno.mkdirSync(folder, { recursive: true });
  using blobs = Folder.at("blobs");
  // One time for all, and in the past, so that no file looks newer than another and any later write shows.
  const seconds = Math.floor(Date.now() / 1000) - 2;
  const open = [Folder.at(folder)];
  try {
    for (const item of items) {
      const above = item.path.split("/");
      const name = above.pop()!;
      const shared = above.findIndex((part, depth) => open[depth + 1]?.name !== part);
      open.splice((shared < 0 ? above.length : shared) + 1).forEach((left) => left[Symbol.dispose]());
      for (const part of above.slice(open.length - 1)) open.push(open.at(-1)!.makeFolder(part));
      const parent = open.at(-1)!;
      if (item.kind === "gone") parent.remove(name);
      else if (item.kind === "link") parent.makeLink(name, item.content);
      else {
        using made = item.kind === "folder" ? parent.makeFolder(name) : parent.makeFile(name);
        using blob = item.size > 0 ? blobs.file(item.content) : undefined;
        for (let left = item.size; left > 0; await breathe()) {
          const bytes = blob?.read(left);
          if (!bytes?.length) throw new Error(`the volume's copy of ${item.path} is damaged. Run pi sandbox prune`);
          made.write(bytes);
          left -= bytes.length;
        }
        made.setMode(item.mode);
        made.setTime(seconds);
      }
      written(item, parent.look(name)?.stamp);
      await breathe();
    }
  } finally {
    open.forEach((left) => left[Symbol.dispose]());
  }
}

/** Each blob is a line with its id and its size, its bytes, and a line's end by which the host vouches for them. */
async function store(stream: Stream): Promise<void> {
  const packed = ReadableStream.from(stream) as ReadableStream<Uint8Array<ArrayBuffer>>;
  const draft = `blobs/${crypto.randomUUID()}`;
  let line = "";
  let blob: { id: string; left: number; file: Deno.FsFile } | undefined;
  try {
    for await (const chunk of packed.pipeThrough(new DecompressionStream("gzip"))) {
      for (let at = 0; at < chunk.length;) {
        if (blob?.left) {
          const count = blob.file.writeSync(chunk.subarray(at, at + blob.left));
          [at, blob.left] = [at + count, blob.left - count];
        } else if (chunk[at++] !== NEWLINE) {
          line += String.fromCharCode(chunk[at - 1]);
        } else if (blob) {
          blob.file.close();
          Deno.renameSync(draft, `blobs/${blob.id}`);
          blob = undefined;
        } else {
          const [id, size] = line.split(" ");
          [blob, line] = [{ id, left: Number(size), file: Deno.createSync(draft) }, ""];
        }
      }
      await breathe();
    }
  } finally {
    blob?.file.close();
    if (blob) await discard(draft);
  }
}
