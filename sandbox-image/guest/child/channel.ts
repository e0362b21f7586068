// How an extension's programs reach the guest that holds the link: one JSON value a line, over a socket in the zone.

import type { ChildOutput } from "../messages/child.ts";

export const FOLDER = "/tmp/.picket";
export const SOCKET = { transport: "unix", path: `${FOLDER}/pi.sock` } as const;

/** What the command is told: its output, and last its exit code. */
export type Told = ChildOutput | { exit: number };

/** What a Node program that uses Pi's SDK asks for. */
export type Errand =
  | { errand: "providers" }
  | { errand: "complete"; model: object; context: object; options: object }
  | { errand: "tool"; factory: string; cwd: string; options: object; id: string; args: object };

/** Any number of updates, and then one of the other two. */
export type Outcome = { update: unknown } | { result: unknown } | { error: string };

type Connection = Pick<Deno.Conn, "readable" | "writable">;

export class Channel<In, Out> {
  readonly #connection: Connection;
  readonly #writer: WritableStreamDefaultWriter<Uint8Array>;

  constructor(connection: Connection) {
    this.#connection = connection;
    this.#writer = connection.writable.getWriter();
  }

  /** A value for an end that has gone is dropped. Its going shows as the end of `values`. */
  send(value: Out): Promise<void> {
    return this.#writer.write(new TextEncoder().encode(`${JSON.stringify(value)}\n`)).catch(() => {});
  }

  async *values(): AsyncGenerator<In> {
    let rest = "";
    for await (const text of this.#connection.readable.pipeThrough(new TextDecoderStream())) {
      const lines = text.split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const line of lines) yield JSON.parse(line);
    }
  }
}
