// `pi.events`: by reference within the zone, and as JSON to the other zones.

import { current, type Loaded } from "./generation.ts";
import { has, report, send } from "./host.ts";
import { peek } from "./mirror.ts";

export function createBus(extension: Loaded) {
  const { listeners } = extension.generation;
  return {
    emit(channel: string, data?: unknown): void {
      deliver(channel, data);
      if (has("broadcast") && peek("otherZones") && isJson(data)) {
        void send(extension, { method: "broadcast", params: { channel, data } });
      }
    },
    on(channel: string, handler: (data: unknown) => unknown): () => void {
      const listener = { channel, handler, extension };
      listeners.add(listener);
      return () => void listeners.delete(listener);
    },
  };
}

export function deliver(channel: string, data: unknown): void {
  for (const listener of [...current.listeners]) {
    if (listener.channel !== channel || !listener.extension.isCurrent) continue;
    Promise.try(listener.handler, data).catch((error) => report(listener.extension, `events:${channel}`, error));
  }
}

/** A value with a cycle, or with a getter that throws, stays in its zone. */
function isJson(data: unknown): boolean {
  try {
    JSON.stringify(data);
    return true;
  } catch {
    return false;
  }
}
