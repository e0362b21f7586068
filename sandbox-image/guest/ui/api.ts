// The part of `ctx.ui` that draws, and the registrations that feed it. Outside the terminal interface it sends nothing.

import type { Foreign } from "../extensions/types.ts";
import type { UiCall, Working } from "../messages/ui.ts";
import { hostProvider, type ProviderFactory, stack } from "./completion.ts";
import { type EditorFactory, ZoneEditor } from "./editor.ts";
import type { OverlayOptions } from "./overlay.ts";
import type { Renderer, Resolver, ToolRenderers, Transformer } from "./renderers.ts";
import { type KeyFilter, setEditorText, type Setup, startSetup } from "./setup.ts";
import type { Mounted } from "./stage.ts";
import { installTheme, paletteNamed, Theme, theme, written } from "./theme.ts";
import { type Component, keybindings, terminal, type Zone } from "./zone.ts";

type Factory = (tui: unknown, theme: Theme, ...more: Foreign[]) => Component;

interface CustomOptions {
  overlay?: boolean;
  overlayOptions?: OverlayOptions | (() => OverlayOptions);
  onHandle?: (handle: unknown) => void;
}

export class ZoneUi {
  private readonly zone: Zone;
  private readonly sendAlways: Zone["send"];
  private setup: Setup;
  private offerIsDue = false;

  constructor(zone: Zone) {
    this.zone = { ...zone, send: (call: UiCall) => terminal.look && zone.send(call) };
    this.sendAlways = zone.send;
    this.setup = startSetup(this.zone);
    installTheme();
  }

  /** Drops what the extensions set up, before their factories run afresh. */
  reset(): void {
    this.setup.stage.clear();
    this.setup.editor?.close();
    this.setup.editor = undefined;
    this.setup = startSetup(this.zone);
  }

  addTool(extension: string, tool: ToolRenderers & { name: string }): void {
    if (tool.renderCall || tool.renderResult) {
      this.register(() => this.setup.renderers.tools.set(tool.name, { extension, value: tool }));
    }
  }

  /** The members of `pi` that register something for the interface. */
  registrars(extension: string) {
    const renderers = () => this.setup.renderers;
    return {
      registerShortcut: (key: string, { description = "", handler }: Foreign) =>
        this.register(() => this.setup.shortcuts.set(key, { key, description, extension, handler })),
      registerMessageRenderer: (type: string, value: Renderer) =>
        this.register(() => renderers().messages.set(type, { extension, value })),
      registerEntryRenderer: (type: string, value: Renderer) =>
        this.register(() => renderers().entries.set(type, { extension, value })),
      registerToolRenderer: (value: Resolver) => this.register(() => renderers().resolvers.push({ extension, value })),
      registerMarkdownTransformer: (value: Transformer, { messageTypes = ["user", "assistant"] }: Foreign = {}) =>
        this.register(() => renderers().transformers.push({ extension, value, messageTypes })),
    };
  }

  private register(add: () => void): void {
    add();
    if (this.offerIsDue || !terminal.look) return;
    this.offerIsDue = true;
    queueMicrotask(() => {
      this.offerIsDue = false;
      const shortcuts = [...this.setup.shortcuts.values()].map(({ key, description, extension }) => ({
        key,
        description,
        extension,
      }));
      this.zone.send({ op: "offer", offer: { ...this.setup.renderers.offer(), shortcuts } });
    });
  }

  setWidget(extension: string, key: string, factory: Factory | undefined, options?: { placement?: string }): void {
    this.setFixture(
      extension,
      `widget ${key}`,
      options?.placement === "belowEditor" ? "belowEditor" : "aboveEditor",
      factory,
    );
  }

  private setFixture(
    extension: string,
    key: string,
    place: Mounted["place"],
    factory?: Factory,
    ...more: unknown[]
  ): void {
    const { stage, fixtures } = this.setup;
    stage.unmount(fixtures.get(key));
    fixtures.delete(key);
    if (factory && terminal.look) {
      fixtures.set(key, stage.mount(extension, factory(stage.tui(extension), theme, ...more), place));
    }
  }

  /** The zone's own write shows in `getEditorText` at once. */
  noteEditorText(text: string): void {
    if (terminal.look) setEditorText(text);
  }

  /** The members of `ctx.ui` that draw. */
  methods(extension: string) {
    const { zone } = this;
    const setWorking = (change: Partial<Working>) =>
      zone.send({ op: "setWorking", working: Object.assign(this.setup.working, change) });
    const footerData = {
      getGitBranch: () => terminal.view.gitBranch,
      getExtensionStatuses: () => new Map(Object.entries(terminal.view.statuses)),
      getAvailableProviderCount: () => terminal.view.providerCount,
      onBranchChange: (watcher: () => void) => {
        this.setup.branchWatchers.add(watcher);
        return () => this.setup.branchWatchers.delete(watcher);
      },
    };
    return {
      theme,
      getAllThemes: () => (terminal.look?.themes ?? []).map(({ name }) => ({ name, path: undefined })),
      getTheme: (name: string) => {
        const palette = paletteNamed(name);
        return palette && new Theme(() => palette);
      },
      setTheme: (wanted: string | Foreign) => this.setTheme(wanted),
      setHeader: (factory?: Factory) => this.setFixture(extension, "header", "header", factory),
      setFooter: (factory?: Factory) => this.setFixture(extension, "footer", "footer", factory, footerData),
      custom: (factory: Factory, options: CustomOptions = {}) => this.custom(extension, factory, options),
      setWorkingMessage: (message?: string) => setWorking({ message: message ?? null }),
      setWorkingVisible: (visible: boolean) => setWorking({ hidden: !visible }),
      setWorkingIndicator: (options?: { frames?: string[]; intervalMs?: number }) =>
        setWorking({
          frames: options?.frames ?? null,
          intervalMs: options?.intervalMs ? Math.round(options.intervalMs) : null,
        }),
      setHiddenThinkingLabel: (label?: string) => setWorking({ thinkingLabel: label ?? null }),
      getToolsExpanded: () => terminal.view.toolsExpanded,
      setToolsExpanded: (expanded: boolean) => {
        terminal.view.toolsExpanded = expanded;
        zone.send({ op: "setToolsExpanded", expanded });
      },
      getEditorText: () => this.setup.editor?.text() ?? terminal.editorText,
      getEditorComponent: () => this.setup.editor?.factory,
      setEditorComponent: (factory?: EditorFactory) => this.setEditor(extension, factory),
      onTerminalInput: (handler: KeyFilter) => this.filterKeys(extension, handler),
      addAutocompleteProvider: (factory: ProviderFactory) => {
        const { providers, editor } = this.setup;
        this.needEditor({
          op: "provideCompletions",
          triggers: stack([...providers, factory], hostProvider()).triggerCharacters ?? [],
        });
        providers.push(factory);
        editor?.useProviders(providers);
      },
    };
  }

  /** Sends a call that a restricted zone may not make. There the host refuses and records it, and this throws. */
  private needEditor(call: UiCall): void {
    if (!this.zone.restricted()) return this.zone.send(call);
    this.sendAlways(call);
    throw new Error(
      "A restricted project's extensions cannot touch the editor or its keys. `pi trust allow` permits it",
    );
  }

  private filterKeys(extension: string, handler: KeyFilter): () => void {
    const { filters } = this.setup;
    const filter = { extension, handler };
    this.needEditor({ op: "filterKeys", on: true });
    filters.add(filter);
    return () => filters.delete(filter) && this.zone.send({ op: "filterKeys", on: filters.size > 0 });
  }

  private setEditor(extension: string, factory: EditorFactory | undefined): void {
    const { setup, zone } = this;
    setup.editor?.close();
    setup.editor = undefined;
    if (!factory) return;
    this.needEditor({ op: "drawEditor", extension, lines: null, text: terminal.editorText });
    if (!terminal.look) return;
    setup.editor = new ZoneEditor(zone, extension, factory, setup.stage.tui(extension));
    setup.editor.useProviders(setup.providers);
    setup.editor.draw();
  }

  private setTheme(wanted: string | Foreign): { success: boolean; error?: string } {
    if (!terminal.look) return { success: false, error: "Themes need the terminal interface" };
    const known = typeof wanted === "string" || wanted instanceof Theme;
    const name = typeof wanted === "string" ? wanted : wanted.name ?? "extension";
    if (known && !paletteNamed(name)) return { success: false, error: `There is no theme named ${name}` };
    const asText = (
      [token, color]: [string, unknown],
    ) => [token, written({ kind: "rgb", ...this.zone.library("pi-tui").colorToRgb(color) })];
    this.zone.send({
      op: "setTheme",
      name,
      colors: known ? null : Object.fromEntries(Object.entries(wanted.colors).map(asText)),
    });
    if (known) terminal.look.theme = name;
    return { success: true };
  }

  private async custom(extension: string, factory: Factory, options: CustomOptions): Promise<unknown> {
    if (!terminal.look) return undefined;
    const { stage } = this.setup;
    const { promise: result, resolve } = Promise.withResolvers<unknown>();
    let finished = false;
    let shown: Mounted | undefined = undefined;
    const done = (value?: unknown) => {
      finished = true;
      resolve(value);
      stage.unmount(shown);
    };
    const component = await factory(stage.tui(extension), theme, keybindings(this.zone), done);
    if (finished) {
      component?.dispose?.();
    } else if (options.overlay) {
      const given = options.overlayOptions ?? { width: component.width };
      shown = stage.mountOverlay(extension, component, typeof given === "function" ? given : () => given, done);
      options.onHandle?.(stage.overlayHandle(shown));
    } else {
      shown = stage.mount(extension, component, "dialog", done);
    }
    return await result;
  }
}
