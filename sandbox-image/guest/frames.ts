// The wire format, as `src/link/frame.rs` defines it.

import * as pipes from "./pipes.ts";

export const Kind = {
  Call: 1,
  Notify: 2,
  Reply: 3,
  Failure: 4,
  Cancel: 5,
  Open: 6,
  Data: 7,
  Credit: 8,
  End: 9,
  Close: 10,
} as const;
export type Kind = typeof Kind[keyof typeof Kind];

export interface Frame {
  kind: Kind;
  id: number;
  payload: Uint8Array;
}

const HEADER = 9;
const LARGEST_PAYLOAD = 64 << 20;
const READ_SIZE = 256 << 10;
const encoder = new TextEncoder();
const decoder = new TextDecoder();

export function send(kind: Kind, id: number, payload: Uint8Array = new Uint8Array()): void {
  if (payload.length > LARGEST_PAYLOAD) {
    throw new RangeError(`a message of ${payload.length} bytes is over the link's limit of ${LARGEST_PAYLOAD}`);
  }
  const frame = new Uint8Array(HEADER + payload.length);
  const header = new DataView(frame.buffer);
  header.setUint8(0, kind);
  header.setUint32(1, id);
  header.setUint32(5, payload.length);
  frame.set(payload, HEADER);
  pipes.write(frame);
}

/** Half a surrogate pair, as `slice` leaves one, is escaped by `JSON.stringify` and is not text to the host. */
const ESCAPE = /\\(?:\\|ud[89a-f][0-9a-f]{2})/g;

export function sendJson(kind: Kind, id: number, value: unknown): void {
  let json = JSON.stringify(value) ?? "null";
  if (json.includes("\\ud")) json = json.replace(ESCAPE, (escape) => escape.length === 2 ? escape : "\ufffd");
  send(kind, id, encoder.encode(json));
}

export function parseJson<T>(payload: Uint8Array): T {
  return JSON.parse(decoder.decode(payload));
}

/** The host's frames, until it closes the link. A payload stays valid: no part of a buffer is filled twice. */
export async function* receive(): AsyncGenerator<Frame> {
  let buffer = new Uint8Array(READ_SIZE);
  let start = 0;
  let end = 0;
  while (true) {
    const header = end - start >= HEADER ? new DataView(buffer.buffer, start) : undefined;
    const size = HEADER + (header?.getUint32(5) ?? 0);
    if (header && end - start >= size) {
      const payload = buffer.subarray(start + HEADER, start + size);
      start += size;
      yield { kind: header.getUint8(0) as Kind, id: header.getUint32(1), payload };
      continue;
    }
    if (start + size > buffer.length) {
      const next = new Uint8Array(size + READ_SIZE);
      next.set(buffer.subarray(start, end));
      [buffer, start, end] = [next, 0, end - start];
    }
    const count = await pipes.read(buffer.subarray(end));
    if (count <= 0) return;
    end += count;
  }
}
