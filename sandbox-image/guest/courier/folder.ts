// A handle on a folder that zones can write. Nothing done through it follows a link, whatever a zone swaps meanwhile.
// Deno's own file API takes paths, and only UTF-8 ones. Here a name has one character for each byte.

import type { Kind } from "../messages/courier.ts";

const libc = Deno.dlopen("libc.so.6", {
  __errno_location: { parameters: [], result: "pointer" },
  close: { parameters: ["i32"], result: "i32" },
  fchmod: { parameters: ["i32", "u32"], result: "i32" },
  futimens: { parameters: ["i32", "buffer"], result: "i32" },
  getdents64: { parameters: ["i32", "buffer", "u32"], result: "i32" },
  mkdirat: { parameters: ["i32", "buffer", "u32"], result: "i32" },
  openat: { parameters: ["i32", "buffer", "i32", "u32"], result: "i32" },
  read: { parameters: ["i32", "buffer", "u32"], result: "i32" },
  readlinkat: { parameters: ["i32", "buffer", "buffer", "u32"], result: "i32" },
  statx: { parameters: ["i32", "buffer", "i32", "u32", "buffer"], result: "i32" },
  symlinkat: { parameters: ["buffer", "i32", "buffer"], result: "i32" },
  unlinkat: { parameters: ["i32", "buffer", "i32"], result: "i32" },
  write: { parameters: ["i32", "buffer", "u32"], result: "i32" },
}).symbols;
const errno = new Deno.UnsafePointerView(libc.__errno_location()!);

const [O_DIRECTORY, O_NOFOLLOW] = Deno.build.arch === "x86_64" ? [0o200000, 0o400000] : [0o40000, 0o100000];
const O_NEW_FILE = 0o301;
const O_NONBLOCK = 0o4000;
const AT_FDCWD = -100;
const AT_NOFOLLOW = 0x100;
const AT_REMOVEDIR = 0x200;
const AT_EMPTY_PATH = 0x1000;
const BASIC_STATS = 0x7ff;
const KINDS: Record<number, Kind> = { 0o100000: "file", 0o040000: "folder", 0o120000: "link" };
const PROBLEMS: Record<number, string> = { 13: "permission denied", 28: "the engine's disk is full" };

const scratch = new Uint8Array(128 << 10);
const fields = new DataView(scratch.buffer);

export interface Found {
  /** Undefined for a socket, a FIFO or a device. */
  kind?: Kind;
  mode: number;
  size: number;
  /** In milliseconds. */
  modified: number;
  /** Differs once the file has changed. */
  stamp: string;
}

const encode = (name: string) => Uint8Array.from(`${name}\0`, (letter) => letter.charCodeAt(0));
const decode = (start: number, end: number) => String.fromCharCode(...scratch.subarray(start, end));

function must(result: number, name: string): number {
  if (result >= 0) return result;
  throw new Error(`${name}: ${PROBLEMS[errno.getInt32()] ?? `error ${errno.getInt32()}`}`);
}

function describe(descriptor: number, name: string): Found | undefined {
  if (libc.statx(descriptor, encode(name), AT_NOFOLLOW | AT_EMPTY_PATH, BASIC_STATS, scratch) < 0) return;
  const long = (offset: number) => Number(fields.getBigInt64(offset, true));
  const time = (offset: number) => long(offset) * 1e3 + fields.getUint32(offset + 8, true) / 1e6;
  const [kind, mode] = [KINDS[fields.getUint16(28, true) & 0o170000], fields.getUint16(28, true) & 0o777];
  const [size, modified] = [long(40), time(112)];
  const stamp = kind === "folder" ? `${mode}` : `${mode} ${size} ${modified} ${time(96)}`;
  return { kind, mode, size, modified, stamp };
}

export class File {
  constructor(readonly descriptor: number, readonly name: string) {}

  describe(): Found | undefined {
    return describe(this.descriptor, "");
  }

  /** Empty at the end. */
  read(most: number): Uint8Array<ArrayBuffer> {
    return scratch.slice(0, must(libc.read(this.descriptor, scratch, Math.min(most, scratch.length)), this.name));
  }

  write(bytes: Uint8Array<ArrayBuffer>): void {
    while (bytes.length > 0) bytes = bytes.subarray(must(libc.write(this.descriptor, bytes, bytes.length), this.name));
  }

  setMode(mode: number): void {
    must(libc.fchmod(this.descriptor, mode), this.name);
  }

  setTime(seconds: number): void {
    libc.futimens(this.descriptor, new BigInt64Array([BigInt(seconds), 0n, BigInt(seconds), 0n]));
  }

  [Symbol.dispose](): void {
    libc.close(this.descriptor);
  }
}

export class Folder extends File {
  /** No zone can change where `path` leads. */
  static at(path: string): Folder {
    return new Folder(must(libc.openat(AT_FDCWD, encode(path), O_DIRECTORY, 0), path), path);
  }

  /** Can be asked once. */
  names(): string[] {
    const names = [];
    for (let length; (length = libc.getdents64(this.descriptor, scratch, scratch.length)) > 0;) {
      for (let at = 0; at < length; at += fields.getUint16(at + 16, true)) {
        names.push(decode(at + 19, scratch.indexOf(0, at + 19)));
      }
    }
    return names.filter((name) => name !== "." && name !== "..");
  }

  look(name: string): Found | undefined {
    return describe(this.descriptor, name);
  }

  folder(name: string): Folder | undefined {
    const descriptor = libc.openat(this.descriptor, encode(name), O_DIRECTORY | O_NOFOLLOW, 0);
    return descriptor < 0 ? undefined : new Folder(descriptor, name);
  }

  file(name: string): File | undefined {
    const descriptor = libc.openat(this.descriptor, encode(name), O_NOFOLLOW | O_NONBLOCK, 0);
    return descriptor < 0 ? undefined : new File(descriptor, name);
  }

  target(name: string): string | undefined {
    const length = libc.readlinkat(this.descriptor, encode(name), scratch, 4096);
    return length < 0 ? undefined : decode(0, length);
  }

  /** Takes the place of anything else of that name. */
  makeFolder(name: string): Folder {
    const present = this.folder(name);
    if (present) return present;
    this.remove(name);
    must(libc.mkdirat(this.descriptor, encode(name), 0o755), name);
    return new Folder(must(libc.openat(this.descriptor, encode(name), O_DIRECTORY | O_NOFOLLOW, 0), name), name);
  }

  makeFile(name: string): File {
    this.remove(name);
    return new File(must(libc.openat(this.descriptor, encode(name), O_NEW_FILE | O_NOFOLLOW, 0o600), name), name);
  }

  makeLink(name: string, target: string): void {
    this.remove(name);
    must(libc.symlinkat(encode(target), this.descriptor, encode(name)), name);
  }

  /** Removes what it can. */
  remove(name: string): void {
    if (libc.unlinkat(this.descriptor, encode(name), 0) === 0) return;
    using inner = this.folder(name);
    if (!inner) return;
    inner.setMode(0o700);
    inner.names().forEach((child) => inner.remove(child));
    libc.unlinkat(this.descriptor, encode(name), AT_REMOVEDIR);
  }
}
