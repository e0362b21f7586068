// Primitive file operations. Synchronous calls are the fast ones, and nothing here opens what could block.

import { type Handlers, Stream } from "./link.ts";
import type { Entry, FileKind, Requests } from "./messages/files.ts";

const CHUNK = 128 << 10;

export const handlers: Handlers<Requests> = {
  async "files.read"({ path, stream: id }) {
    using stream = Stream.take(id);
    requireRegular(path, Deno.statSync(path));
    using file = Deno.openSync(path);
    const buffer = new Uint8Array(CHUNK);
    for (let count; (count = file.readSync(buffer)) !== null;) {
      if (!await stream.write(buffer.subarray(0, count))) return;
    }
  },

  async "files.write"({ path, stream: id, size }) {
    using stream = Stream.take(id);
    const content = new Uint8Array(size);
    let received = 0;
    for await (const chunk of stream) {
      content.set(chunk, received);
      received += chunk.length;
    }
    if (received < size) throw new Error(`${path} was left as it was, because its new content did not arrive whole`);
    const old = unlessAbsent(() => Deno.statSync(path));
    if (old) requireRegular(path, old);
    else Deno.mkdirSync(parentOf(path), { recursive: true });
    overwrite(path, content, old?.size ?? 0);
  },

  "files.stat"({ path }) {
    const info = Deno.statSync(path);
    return { kind: kindOf(info), size: info.size };
  },

  "files.list": ({ path }) => Array.from(Deno.readDirSync(path), (entry) => describe(path, entry)),

  "files.realpath": ({ path }) => resolve(path),
};

/** Writes in place. The part that makes the file longer goes first, so a full disk leaves the old content whole. */
function overwrite(path: string, content: Uint8Array, oldSize: number): void {
  using file = Deno.openSync(path, { write: true, create: true });
  const put = (start: number, end: number) => {
    file.seekSync(start, Deno.SeekMode.Start);
    while (start < end) start += file.writeSync(content.subarray(start, end));
  };
  try {
    put(oldSize, content.length);
  } catch (error) {
    file.truncateSync(oldSize);
    throw error;
  }
  put(0, Math.min(oldSize, content.length));
  file.truncateSync(content.length);
}

function requireRegular(path: string, info: Deno.FileInfo): void {
  if (info.isDirectory) throw Object.assign(new Error(`${path} is a directory`), { code: "EISDIR" });
  if (!info.isFile) throw Object.assign(new Error(`${path} is not a regular file`), { code: "EINVAL" });
}

function kindOf(info: { isFile: boolean; isDirectory: boolean }): FileKind {
  return info.isDirectory ? "directory" : info.isFile ? "file" : "other";
}

function describe(folder: string, entry: Deno.DirEntry): Entry {
  try {
    return { name: entry.name, kind: kindOf(entry.isSymlink ? Deno.statSync(`${folder}/${entry.name}`) : entry) };
  } catch {
    return { name: entry.name, kind: "other" };
  }
}

function resolve(path: string): string {
  const real = unlessAbsent(() => Deno.realPathSync(path));
  if (real !== undefined) return real;
  const parent = parentOf(path);
  return parent === path ? path : `${resolve(parent)}/${path.slice(path.lastIndexOf("/") + 1)}`.replace("//", "/");
}

function parentOf(path: string): string {
  return path.slice(0, Math.max(path.lastIndexOf("/"), 0)) || "/";
}

function unlessAbsent<T>(look: () => T): T | undefined {
  try {
    return look();
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return undefined;
    throw error;
  }
}
