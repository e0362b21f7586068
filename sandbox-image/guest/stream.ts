// Byte streams with credit, as `src/link/stream.rs` defines them.

import { type Frame, Kind, send, sendJson } from "./frames.ts";

const WINDOW = 512 << 10;
const LARGEST_WRITE = 128 << 10;

const open = new Map<number, Stream>();
let lastId = -1;

/** One stream, for one reader and any number of writers. Whoever takes or opens it must close it. */
export class Stream {
  readonly #id: number;
  readonly #received: Uint8Array[] = [];
  #uncredited = 0;
  #inFlight = 0;
  #hostEnded = false;
  #ended = false;
  /** Set once either side has closed the stream. */
  #closed = false;
  #change = Promise.withResolvers<void>();

  private constructor(id: number) {
    this.#id = id;
    open.set(id, this);
  }

  /** The stream that a request of the host's names. */
  static take(id: number): Stream {
    const stream = open.get(id);
    if (!stream) throw new Error(`stream ${id} is not open`);
    return stream;
  }

  /** Opens a stream to the host, which gets `header` with it. */
  static connect(header: unknown): Stream {
    lastId = (lastId + 2) >>> 0;
    sendJson(Kind.Open, lastId, header);
    return new Stream(lastId);
  }

  static receive({ kind, id, payload }: Frame): void {
    const stream = kind === Kind.Open ? new Stream(id) : open.get(id);
    if (!stream) return;
    if (kind === Kind.Data && payload.length > 0) stream.#received.push(payload);
    if (kind === Kind.Credit) stream.#inFlight -= new DataView(payload.buffer, payload.byteOffset).getUint32(0);
    if (kind === Kind.End || kind === Kind.Close) stream.#hostEnded = true;
    if (kind === Kind.Close) stream.#closed = true;
    stream.#wake();
  }

  /** What the host writes. A chunk is credited when the next is asked for. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array> {
    while (true) {
      const chunk = this.#received.shift();
      if (chunk) {
        yield chunk;
        this.#credit(chunk.length);
      } else if (this.#hostEnded || this.#closed) return;
      else await this.#change.promise;
    }
  }

  /** Resolves once the bytes are sent, so their buffer can be used again. False when the stream is closed. */
  async write(bytes: Uint8Array): Promise<boolean> {
    while (bytes.length > 0) {
      if (this.#closed || this.#ended) return false;
      const count = Math.min(bytes.length, WINDOW - this.#inFlight, LARGEST_WRITE);
      if (count === 0) {
        await this.#change.promise;
        continue;
      }
      this.#inFlight += count;
      send(Kind.Data, this.#id, bytes.subarray(0, count));
      bytes = bytes.subarray(count);
    }
    return true;
  }

  /** Ends this side's writing. Reading goes on. */
  end(): void {
    if (!this.#ended && !this.#closed) send(Kind.End, this.#id);
    this.#ended = true;
  }

  close(): void {
    if (open.delete(this.#id) && !this.#closed) send(Kind.Close, this.#id);
    this.#closed = true;
    this.#wake();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #credit(count: number): void {
    this.#uncredited += count;
    if (this.#uncredited < WINDOW / 4 || this.#closed) return;
    const credit = new Uint8Array(4);
    new DataView(credit.buffer).setUint32(0, this.#uncredited);
    send(Kind.Credit, this.#id, credit);
    this.#uncredited = 0;
  }

  #wake(): void {
    this.#change.resolve();
    this.#change = Promise.withResolvers();
  }
}
