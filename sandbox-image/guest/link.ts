// Calls and notifications, both ways.

import { type Frame, Kind, parseJson, receive, send, sendJson } from "./frames.ts";
import { Stream } from "./stream.ts";

export { Stream };

/** The handlers of an area, given the `Requests` of its generated file. `signal` fires when the host cancels. */
export type Handlers<Requests extends Record<string, { params: unknown; reply: unknown }>> = {
  [Method in keyof Requests]: (
    params: Requests[Method]["params"],
    signal: AbortSignal,
  ) => Requests[Method]["reply"] | Promise<Requests[Method]["reply"]>;
};

export type Handler = (params: never, signal: AbortSignal) => unknown;

/** A value of the type that the host's inbox takes. */
export type Message = object;

/** The host stops a zone with 1,024 pending calls, so further ones wait here for their turn. */
const MOST_PENDING = 1000;

const pending = new Map<number, PromiseWithResolvers<unknown>>();
const waiting: (() => void)[] = [];
const running = new Map<number, AbortController>();
let lastId = 0;

/** Sends a message at once, and resolves with the host's answer. `signal` tells the host to give up. */
export async function call<Reply = unknown>(message: Message, signal?: AbortSignal): Promise<Reply> {
  while (pending.size >= MOST_PENDING) await new Promise<void>((resume) => waiting.push(resume));
  signal?.throwIfAborted();
  const id = lastId = (lastId + 1) >>> 0;
  const answer = Promise.withResolvers<unknown>();
  sendJson(Kind.Call, id, message);
  pending.set(id, answer);
  const cancel = () => send(Kind.Cancel, id);
  signal?.addEventListener("abort", cancel);
  try {
    return await answer.promise as Reply;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}

/** Sends a message that has no answer. The host stops the zone for one that it cannot parse. */
export function notify(message: Message): void {
  sendJson(Kind.Notify, 0, message);
}

/**
 * Serves the host until it closes the link. Handlers start in wire order: while `find` loads one, nothing else is read.
 */
export async function serve(find: (method: string) => Promise<Handler>): Promise<void> {
  for await (const frame of receive()) {
    switch (frame.kind) {
      case Kind.Call:
      case Kind.Notify: {
        const { method, params } = parseJson<{ method: string; params: never }>(frame.payload);
        const handler = await find(method).catch((error) => () => Promise.reject(error));
        void run(frame, (signal) => handler(params, signal));
        break;
      }
      case Kind.Reply:
      case Kind.Failure:
        settle(frame);
        break;
      case Kind.Cancel:
        running.get(frame.id)?.abort();
        break;
      default:
        Stream.receive(frame);
    }
  }
}

async function run({ kind, id }: Frame, handle: (signal: AbortSignal) => unknown): Promise<void> {
  const controller = new AbortController();
  if (kind === Kind.Call) running.set(id, controller);
  try {
    const reply = await handle(controller.signal);
    if (kind === Kind.Call) sendJson(Kind.Reply, id, reply);
  } catch (error) {
    if (kind === Kind.Call) sendJson(Kind.Failure, id, failure(error));
    else console.error(error);
  } finally {
    running.delete(id);
  }
}

function failure(error: unknown): { message: string; code?: string } {
  if (!(error instanceof Error)) return { message: String(error) };
  return { message: String(error.message), code: "code" in error ? String(error.code) : undefined };
}

function settle({ kind, id, payload }: Frame): void {
  const answer = pending.get(id);
  pending.delete(id);
  if (kind === Kind.Reply) answer?.resolve(parseJson(payload));
  else answer?.reject(new Error(parseJson<{ message: string }>(payload).message));
  waiting.shift()?.();
}
