// `pi.exec`: runs a program in the extension's own zone.

import { node } from "./libraries.ts";

interface Options {
  cwd?: string;
  signal?: AbortSignal;
  /** In milliseconds. */
  timeout?: number;
  /** The most bytes kept of both streams together. */
  maxBuffer?: number;
}

const KILL_AFTER_MS = 5000;
/** How long output may pause after the program has ended. A background child may hold the pipes for ever. */
const DRAIN_MS = 100;

export function exec(command: string, args: string[], { cwd, signal, timeout, maxBuffer = 256 << 20 }: Options) {
  const { spawn } = node("child_process") as typeof import("node:child_process");
  const child = spawn(command, args, { cwd, stdio: ["ignore", "pipe", "pipe"] });
  const output = { stdout: [] as Uint8Array[], stderr: [] as Uint8Array[] };
  const timers: ReturnType<typeof setTimeout>[] = [];
  let drain: ReturnType<typeof setTimeout> | undefined;
  let room = maxBuffer;
  let killed = false;

  function kill(): void {
    if (!killed) {
      child.kill("SIGTERM");
      timers.push(setTimeout(() => child.kill("SIGKILL"), KILL_AFTER_MS));
    }
    killed = true;
  }
  if (signal?.aborted) kill();
  signal?.addEventListener("abort", kill);
  if (timeout && timeout > 0) timers.push(setTimeout(kill, timeout));

  return new Promise((resolve) => {
    function finish(error?: Error): void {
      [...timers, drain].forEach((timer) => clearTimeout(timer));
      signal?.removeEventListener("abort", kill);
      child.stdout?.destroy();
      child.stderr?.destroy();
      const text = (chunks: Uint8Array[]) => node("buffer").Buffer.concat(chunks).toString();
      const status = error ? 1 : child.exitCode ?? 128 + node("os").constants.signals[child.signalCode ?? "SIGTERM"];
      const truncated = room < 0;
      const stderr = text(output.stderr) || (error?.message ?? "");
      resolve({ stdout: text(output.stdout), stderr, code: status || Number(truncated), killed, truncated });
    }
    function finishWhenQuiet(): void {
      clearTimeout(drain);
      drain = setTimeout(() => finish(), DRAIN_MS);
    }
    for (const stream of ["stdout", "stderr"] as const) {
      child[stream]?.on("data", (chunk: Uint8Array) => {
        if (room < 0) return;
        output[stream].push(chunk.subarray(0, room));
        room -= chunk.length;
        if (room < 0) kill();
        if (drain !== undefined) finishWhenQuiet();
      });
    }
    child.on("error", finish).on("exit", finishWhenQuiet).on("close", () => finish());
  });
}
