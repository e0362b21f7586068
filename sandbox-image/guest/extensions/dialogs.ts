// `ctx.ui`: the dialogs and the plain text that every mode can show. What draws comes from ../ui.

import type { Loaded } from "./generation.ts";
import { call, need, send, settings } from "./host.ts";
import { ui } from "./parts.ts";
import type { Foreign } from "./types.ts";

interface DialogOptions {
  signal?: AbortSignal;
  timeout?: number;
}

const contexts = new WeakMap<Loaded, object>();
let openComponents = 0;

export function uiContext(extension: Loaded): object {
  const known = contexts.get(extension);
  if (known) return known;
  const drawing = ui.methods(extension.path);
  const custom: typeof drawing.custom = (...args) => prompting(extension, () => drawing.custom(...args));
  const created = { ...drawing, ...plain(extension), custom };
  contexts.set(extension, created);
  return created;
}

async function prompting(extension: Loaded, open: () => Promise<unknown>): Promise<unknown> {
  const say = (open: boolean) => send(extension, { method: "prompting", params: { open } });
  if (openComponents++ === 0) void say(true);
  try {
    return await open();
  } finally {
    if (--openComponents === 0) void say(false);
  }
}

function plain(extension: Loaded) {
  const { index } = extension;
  const text = (value: unknown) => value === undefined || value === null ? undefined : String(value);

  function show(update: object): void {
    if (extension.isCurrent) void send(extension, { method: "show", params: { extension: index, update } });
  }

  async function ask(dialog: object, { signal, timeout }: DialogOptions = {}): Promise<unknown> {
    if (!settings.hasUi) return undefined;
    timeout = timeout && timeout > 0 ? Math.min(Math.ceil(timeout), 2 ** 31 - 1) : undefined;
    const over = AbortSignal.any(
      [signal, timeout && AbortSignal.timeout(timeout)].filter((one) => one instanceof AbortSignal),
    );
    if (over.aborted) return undefined;
    return await call({ method: "ask", params: { extension: index, dialog: { ...dialog, timeout } } }, over) ??
      undefined;
  }

  return {
    select: (title: string, options: string[], how?: DialogOptions) =>
      ask({ method: "select", title: text(title), options: options.map(String) }, how),
    confirm: async (title: string, message?: string, how?: DialogOptions) =>
      await ask({ method: "confirm", title: text(title), message: text(message) ?? "" }, how) === true,
    input: (title: string, placeholder?: string, how?: DialogOptions) =>
      ask({ method: "input", title: text(title), placeholder: text(placeholder) }, how),
    editor: (title: string, prefill?: string) => ask({ method: "editor", title: text(title), prefill: text(prefill) }),

    notify(message: string, level?: string) {
      const isKnown = level && ["info", "warning", "error"].includes(level);
      show({ type: "notify", message: String(message), level: isKnown ? level : undefined });
    },
    setStatus: (key: string, status?: string) => show({ type: "status", key, text: text(status) }),
    setTitle: (title: string) => show({ type: "title", title: String(title) }),
    setWidget(key: string, content: Foreign, options?: { placement?: string }) {
      const draws = typeof content === "function";
      if (!draws || settings.mode === "tui") {
        show({ type: "widget", key, lines: draws ? undefined : content?.map(String), placement: options?.placement });
      }
      ui.setWidget(extension.path, key, draws ? content : undefined, options);
    },
    setEditorText(content: string) {
      need("editor", extension, "setEditorText");
      ui.noteEditorText(content);
      show({ type: "editorText", text: String(content) });
    },
    pasteToEditor(content: string) {
      need("editor", extension, "pasteToEditor");
      show({ type: "paste", text: String(content) });
    },
  };
}
