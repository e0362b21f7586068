// Generated from sandbox-image/src/messages. Do not edit.

export type Entry = { name: string, kind: FileKind, };

export type FileKind = "file" | "directory" | "other";

/**
 * Lists a folder, in no order. A link has the kind of what it leads to.
 */
export type List = { path: string, };

export type Metadata = { kind: FileKind, size: number, };

/**
 * Sends a regular file down the stream.
 */
export type ReadFile = { path: string, stream: number, };

/**
 * Resolves the links in a path, as far as it exists.
 */
export type RealPath = { path: string, };

/**
 * Describes what a path leads to.
 */
export type Stat = { path: string, };

/**
 * Replaces a file's content with the stream's, once all of that has arrived. The file keeps its mode and its links;
 * missing folders are created.
 */
export type WriteFile = { path: string, stream: number, size: number, };

export type Requests = {
  "files.read": { params: ReadFile; reply: void };
  "files.write": { params: WriteFile; reply: void };
  "files.stat": { params: Stat; reply: Metadata };
  "files.list": { params: List; reply: Array<Entry> };
  "files.realpath": { params: RealPath; reply: string };
};
