// `ctx.sessionManager`: Pi's read-only view of the session tree, over the entries that the host has sent.

import { settings } from "./host.ts";
import { library } from "./libraries.ts";
import { read } from "./mirror.ts";
import { forgetCopy, isCopied, writeCopy } from "./session-file.ts";
import type { Foreign } from "./types.ts";

export interface Entry {
  type: string;
  id: string;
  parentId: string | null;
  timestamp: string;
  [field: string]: Foreign;
}

/** The host files a restricted project's entries under this prefix, so that they cannot pose as another zone's. */
const RESTRICTED = /^restricted:/;

class Session {
  #entries = new Map<string, Entry>();
  /** The zone's own entries that the host has not confirmed yet. They follow the leaf. */
  #pending = new Map<string, Entry>();

  receive(clear: boolean, entries: unknown[]): void {
    if (clear) this.#entries = new Map();
    for (const entry of entries as Entry[]) {
      if (settings.isProject && entry.type === "custom") entry.customType = entry.customType.replace(RESTRICTED, "");
      this.#entries.set(entry.id, entry);
      this.#pending.delete(entry.id);
    }
    if (clear) forgetCopy();
    if (isCopied()) this.file();
  }

  file(): string | undefined {
    const { file, header } = read("session");
    writeCopy(file, header, () => [...this.#entries.values()]);
    return file ?? undefined;
  }

  /** Shows a new entry at once. `store` sends it to the host. */
  append(fields: { type: string; [field: string]: unknown }, store: (entry: Entry) => Promise<void>): string {
    const id = crypto.randomUUID().slice(0, 8);
    const entry = { ...fields, id, parentId: this.leafId(), timestamp: new Date().toISOString() };
    // A copy, as the extension may go on changing what it passed.
    this.#pending.set(id, JSON.parse(JSON.stringify(entry)));
    void store(entry).then(() => this.#pending.delete(id));
    return id;
  }

  leafId(): string | null {
    return [...this.#pending.keys()].at(-1) ?? read("session").leaf;
  }

  entry(id: string | null): Entry | undefined {
    return id === null ? undefined : this.#entries.get(id) ?? this.#pending.get(id);
  }

  entries(): Entry[] {
    return [...this.#entries.values(), ...this.#pending.values()];
  }

  branch(from: string | null = this.leafId()): Entry[] {
    const path = new Set<Entry>();
    for (let entry = this.entry(from); entry && !path.has(entry); entry = this.entry(entry.parentId)) path.add(entry);
    return [...path].reverse();
  }

  /** The last label entry for each entry that has a label. */
  labels(): Map<string, Entry> {
    const labels = new Map(this.entries().filter(({ type }) => type === "label").map((set) => [set.targetId, set]));
    return new Map([...labels].filter(([, { label }]) => label));
  }

  tree(): Foreign[] {
    const labels = this.labels();
    const nodes = new Map<string | null, Foreign>();
    const roots: Foreign[] = [];
    for (const entry of this.entries()) {
      const label = labels.get(entry.id);
      const node = { entry, children: [], label: label?.label, labelTimestamp: label?.timestamp };
      (nodes.get(entry.parentId)?.children ?? roots).push(node);
      nodes.set(entry.id, node);
    }
    return roots;
  }
}

export const session = new Session();

const projected = (build: string) => () => library("pi-coding-agent")[build](session.entries(), session.leafId());

export const sessionManager = {
  getCwd: () => settings.cwd,
  getHeader: () => read("session").header,
  getSessionId: (): string => read("session").header.id,
  getSessionDir: () => read("session").dir,
  getSessionFile: () => session.file(),
  isPersisted: () => read("session").file !== null,
  getSessionName: (): string | undefined =>
    session.entries().findLast(({ type }) => type === "session_info")?.name?.trim() || undefined,
  getLeafId: () => session.leafId(),
  getLeafEntry: () => session.entry(session.leafId()),
  getEntry: (id: string) => session.entry(id),
  getEntries: () => session.entries(),
  getEntryCount: () => session.entries().length,
  getChildren: (id: string) => session.entries().filter(({ parentId }) => parentId === id),
  getLabel: (id: string): string | undefined => session.labels().get(id)?.label,
  getBranch: (from?: string) => session.branch(from),
  getTree: () => session.tree(),
  buildContextEntries: projected("buildContextEntries"),
  buildSessionProjection: projected("buildSessionProjection"),
  buildSessionContext: projected("buildSessionContext"),
};

/** The session manager that `newSession`'s `setup` gets, which can append. `store` sends an entry to the host. */
export function seedingManager(store: (entry: Entry) => Promise<void>) {
  const append = (type: string, fields: object) => session.append({ type, ...fields }, store);
  return {
    ...sessionManager,
    appendMessage: (message: unknown) => append("message", { message }),
    appendCustomEntry: (customType: string, data?: unknown) => append("custom", { customType, data }),
    appendCustomMessageEntry: (customType: string, content: unknown, display: boolean, details?: unknown) =>
      append("custom_message", { customType, content, display, details }),
    appendSessionInfo: (name: string) => append("session_info", { name }),
    appendLabelChange: (targetId: string, label?: string) => append("label", { targetId, label }),
    appendModelChange: (provider: string, modelId: string) => append("model_change", { provider, modelId }),
    appendThinkingLevelChange: (thinkingLevel: string) => append("thinking_level_change", { thinkingLevel }),
  };
}
