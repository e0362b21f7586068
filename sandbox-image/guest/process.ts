// Runs programs for the host.

import { type Handlers, Stream } from "./link.ts";
import { exit } from "./pipes.ts";
import type { Command, Exit, Requests, Spill } from "./messages/process.ts";

/** `recipe/launch.c`. */
const LAUNCH = "/opt/picket/bin/launch";
/** After the exit, how long a pipe that a background process holds may keep the call waiting. */
const GRACE_MS = 100;
const GRACE_TICKS = 10;
/** After the exit, more than any pipe held at that moment. What follows is a background process's. */
const GRACE_BYTES = 2 << 20;
const STDERR_LIMIT = 64 << 10;
const NEWLINE = 10;
const NO_ROOM = "(os error 11)";
/** How long processes that were just killed may take to make room. */
const PATIENCE_TICKS = 100;
const TICK_MS = 30;

type Sink = (chunk: Uint8Array) => unknown;

// Deno loads its streams at their first use, which would be the first command's.
void ReadableStream;

export const handlers: Handlers<Requests> = {
  async "process.spawn"({ command, stream: id, errorStream }, signal): Promise<Exit> {
    using stream = Stream.take(id);
    using errorsApart = errorStream === null ? null : Stream.take(errorStream);
    using spill = command.spill && new SpillFile(command.spill);
    const child = await startWithRoom(command);
    if (signal.aborted) killGroup(child);
    signal.addEventListener("abort", () => killGroup(child));
    if (command.stdin) void feed(stream, child.stdin);

    const output: Sink = (chunk) => {
      spill?.add(chunk);
      return stream.write(chunk);
    };
    let stderr = "";
    const decoder = new TextDecoder();
    const keep: Sink = (chunk) => stderr.length < STDERR_LIMIT && (stderr += decoder.decode(chunk, { stream: true }));
    const errors: Sink = errorsApart ? (chunk) => errorsApart.write(chunk) : keep;
    const [status] = await Promise.all([
      child.status,
      forward(child.stdout, output, child.status),
      command.mergeStderr || forward(child.stderr, errors, child.status),
    ]);
    return { code: status.code, stderr, spillError: spill?.error ?? null };
  },
};

/** A zone that stays full of processes can run nothing again, not even `kill`, so it makes way for a fresh one. */
async function startWithRoom(command: Command): Promise<Deno.ChildProcess> {
  for (let tries = 0; tries < PATIENCE_TICKS; tries++) {
    try {
      return start(command);
    } catch (error) {
      if (!String(error).includes(NO_ROOM)) throw error;
      await pause(TICK_MS);
    }
  }
  console.error("background processes have used up `sandbox.pids`");
  return exit(1);
}

/** Deno's `setTimeout` would load a part of its Node layer, which takes longer than a short command runs. */
function pause(ms: number): Promise<unknown> {
  return new Promise((resolve) => AbortSignal.timeout(ms).addEventListener("abort", resolve));
}

function start({ program, args, cwd, env, stdin, mergeStderr }: Command): Deno.ChildProcess {
  const streams = { stdin: stdin ? "piped" : "null", stdout: "piped", stderr: mergeStderr ? "null" : "piped" } as const;
  args = [mergeStderr ? "merged" : "apart", program, ...args];
  return new Deno.Command(LAUNCH, { args, cwd, env, ...streams }).spawn();
}

function killGroup(leader: Deno.ChildProcess): void {
  try {
    // It may not have made its group yet.
    leader.kill("SIGKILL");
  } catch {
    // It has exited, and its group may live on.
  }
  try {
    Deno.kill(-leader.pid, "SIGKILL");
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound)) console.error(error);
  }
}

async function feed(stream: Stream, stdin: WritableStream<Uint8Array>): Promise<void> {
  // A program may close its input early. The rest is still read, so that the host's writing ends.
  const writer = stdin.getWriter();
  for await (const chunk of stream) await writer.write(chunk).catch(() => {});
  await writer.close().catch(() => {});
}

/**
 * Copies a pipe to `sink` until it ends or, once the program has exited, until the grace is used up. From then on the
 * pipe is emptied into nothing, so that a background process neither blocks nor dies on it.
 */
function forward(pipe: ReadableStream<Uint8Array>, sink: Sink, exited: Promise<unknown>): Promise<void> {
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  let state: "running" | "grace" | "over" = "running";
  let bytesLeft = GRACE_BYTES;
  let sending = false;
  const finish = () => {
    state = "over";
    resolve();
  };
  void exited.then(async () => {
    if (state === "over") return;
    state = "grace";
    // Ticks, not one deadline: a busy machine or a slow host must not cut off what is already in the pipe.
    for (let ticks = 0; ticks < GRACE_TICKS && state === "grace"; ticks += sending ? 0 : 1) {
      await pause(GRACE_MS / GRACE_TICKS);
    }
    finish();
  });
  const take = async (chunk: Uint8Array) => {
    if (state === "over") return;
    sending = true;
    await sink(chunk);
    sending = false;
    if (state === "grace" && (bytesLeft -= chunk.length) < 0) finish();
  };
  (async () => {
    for await (const chunk of pipe) await take(chunk);
  })().catch(reject).finally(finish);
  return promise;
}

class SpillFile {
  error: string | undefined;
  readonly #spill: Spill;
  readonly #held: Uint8Array[] = [];
  #size = 0;
  #lines = 0;
  #file: Deno.FsFile | undefined;

  constructor(spill: Spill) {
    this.#spill = spill;
  }

  add(chunk: Uint8Array): void {
    if (this.error) return;
    this.#held.push(chunk);
    this.#size += chunk.length;
    if (this.#size <= this.#spill.overBytes) {
      for (const byte of chunk) if (byte === NEWLINE) this.#lines++;
      if (this.#lines < this.#spill.atLines) return;
    }
    try {
      this.#file ??= this.#create();
      for (let rest of this.#held.splice(0)) {
        while (rest.length > 0) rest = rest.subarray(this.#file.writeSync(rest));
      }
    } catch (error) {
      this.error = String(error);
    }
  }

  #create(): Deno.FsFile {
    const { path } = this.#spill;
    Deno.mkdirSync(path.slice(0, path.lastIndexOf("/") + 1), { recursive: true });
    return Deno.createSync(path);
  }

  [Symbol.dispose](): void {
    this.#file?.close();
  }
}
