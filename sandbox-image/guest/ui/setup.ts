// All that one load of the extensions has set up for the interface. `ctx.ui` fills it, and the host's calls read it.

import type { Shortcut, Working } from "../messages/ui.ts";
import type { ProviderFactory } from "./completion.ts";
import type { ZoneEditor } from "./editor.ts";
import { Renderers } from "./renderers.ts";
import { type Mounted, Stage } from "./stage.ts";
import { terminal, type Zone } from "./zone.ts";

export type KeyFilter = (data: string) => { consume?: boolean; data?: string } | undefined;

export class Setup {
  readonly renderers: Renderers;
  readonly stage: Stage;
  readonly fixtures = new Map<string, Mounted>();
  readonly shortcuts = new Map<string, Shortcut & { handler: (context: unknown) => unknown }>();
  readonly filters = new Set<{ extension: string; handler: KeyFilter }>();
  readonly providers: ProviderFactory[] = [];
  readonly branchWatchers = new Set<() => void>();
  readonly working: Working = { hidden: false, message: null, frames: null, intervalMs: null, thinkingLabel: null };
  editor?: ZoneEditor;

  constructor(readonly zone: Zone) {
    this.renderers = new Renderers(zone);
    this.stage = new Stage(zone, () => this.editor?.draw());
  }
}

/** Unset until the extension runtime has loaded. */
export let current: Setup | undefined;

export function startSetup(zone: Zone): Setup {
  return current = new Setup(zone);
}

export function setEditorText(text: string): void {
  terminal.editorText = text;
  current?.editor?.setText(text);
  current?.stage.requestDraw();
}
