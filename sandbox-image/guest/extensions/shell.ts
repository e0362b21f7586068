// The `operations` that a `user_bash` handler returns, kept until the host runs the line with them.

import type { Foreign } from "./types.ts";

const kept = new Map<number, Foreign>();
let lastId = 0;

export function keepOperations(operations: Foreign): number {
  kept.set(++lastId, operations);
  return lastId;
}

export async function runOperations(
  { operations: id, command, cwd }: { operations: number; command: string; cwd: string },
  signal: AbortSignal,
  onText: (text: string) => void,
): Promise<number | null> {
  const operations = kept.get(id);
  kept.delete(id);
  const decoder = new TextDecoder();
  const onData = (data: Uint8Array | string) =>
    onText(typeof data === "string" ? data : decoder.decode(data, { stream: true }));
  const { exitCode } = await operations.exec(command, cwd, { onData, signal });
  return exitCode ?? null;
}
