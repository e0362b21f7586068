// The zone's components that are on the screen. Each is rendered here, and its lines are sent when they change.

import type { Point, Slot } from "../messages/ui.ts";
import { type OverlayOptions, place, type Placed } from "./overlay.ts";
import { point } from "./pointer.ts";
import { type Component, guarded, keybindings, linesOf, terminal, type Zone } from "./zone.ts";

const FRAME_MS = 16;

type Place = Exclude<Slot["kind"], "overlay"> | Overlay;

interface Overlay {
  options: () => OverlayOptions;
  order: number;
  hidden: boolean;
  focused: boolean;
  placed?: Placed;
}

export interface Mounted {
  id: number;
  extension: string;
  component: Component;
  place: Place;
  /** Ends the interaction when the component fails or the user closes it. */
  abandon?: () => void;
  sent?: string;
}

export class Stage {
  private readonly mounted = new Map<number, Mounted>();
  private counter = 0;
  private timer?: ReturnType<typeof setTimeout>;
  private lastDraw = 0;

  /** `alsoDraw` draws what is not mounted here: the editor. */
  constructor(private readonly zone: Zone, private readonly alsoDraw: () => void) {}

  /** What Pi hands to a component factory as `tui`. */
  tui(extension: string) {
    keybindings(this.zone);
    const overlays = () => [...this.mounted.values()].filter((shown) => typeof shown.place === "object");
    const write = () => {};
    return {
      mode: "fullscreen",
      terminal: {
        get columns() {
          return terminal.view.columns;
        },
        get rows() {
          return terminal.view.rows;
        },
        kittyProtocolActive: false,
        write,
      },
      requestRender: () => this.requestDraw(),
      renderNow: () => this.draw(),
      invalidate: () => this.invalidate(),
      getShowHardwareCursor: () => false,
      setShowHardwareCursor: write,
      showOverlay: (component: Component, options: OverlayOptions = {}) =>
        this.overlayHandle(this.mountOverlay(extension, component, () => options)),
      hideOverlay: () => this.unmount(overlays().at(-1)),
      hasOverlay: () => overlays().length > 0,
      getFocusedComponent: () => this.focused()?.component ?? null,
      setFocus: (component: Component | null) => this.focus(component),
      start: write,
      stop: () => {
        throw new Error("An extension cannot take over the terminal: it runs in a container");
      },
    };
  }

  mount(extension: string, component: Component, place: Place, abandon?: () => void): Mounted {
    const shown = { id: ++this.counter, extension, component, place, abandon };
    this.mounted.set(shown.id, shown);
    this.requestDraw();
    return shown;
  }

  mountOverlay(extension: string, component: Component, options: () => OverlayOptions, abandon?: () => void): Mounted {
    const overlay = { options, order: ++this.counter, hidden: false, focused: !options().nonCapturing };
    return this.mount(extension, component, overlay, abandon);
  }

  unmount(shown: Mounted | undefined): void {
    if (!shown || !this.mounted.delete(shown.id)) return;
    this.zone.send({ op: "remove", id: shown.id });
    guarded(this.zone, shown.extension, () => shown.component.dispose?.());
    this.requestDraw();
  }

  overlayHandle(shown: Mounted) {
    const overlay = shown.place as Overlay;
    const change = (update: Partial<Overlay>) => {
      Object.assign(overlay, update);
      this.requestDraw();
    };
    return {
      hide: () => this.unmount(shown),
      setHidden: (hidden: boolean) => change({ hidden }),
      isHidden: () => overlay.hidden,
      focus: () => change({ focused: true, order: ++this.counter }),
      unfocus: (options?: { target: Component | null }) =>
        options ? this.focus(options.target) : change({ focused: false }),
      isFocused: () => this.focused() === shown,
      getBounds: () => {
        const { placed } = overlay;
        return placed && { row: placed.row, col: placed.column, width: placed.width, height: placed.lines.length };
      },
    };
  }

  /** The component that the host gives the keys to, if any is this zone's. */
  private focused(): Mounted | undefined {
    const rank = ({ place, id }: Mounted) => {
      if (typeof place === "object") return place.focused && !place.hidden ? this.counter + place.order : 0;
      return place === "dialog" ? id : 0;
    };
    return [...this.mounted.values()].filter(rank).sort((left, right) => rank(left) - rank(right)).at(-1);
  }

  private focus(component: Component | null): void {
    const all = [...this.mounted.values()];
    if (component && !all.some((shown) => shown.component === component)) return;
    for (const { place, component: own } of all) if (typeof place === "object") place.focused = own === component;
    this.requestDraw();
  }

  press(id: number, data: string): void {
    const shown = this.mounted.get(id);
    if (shown) guarded(this.zone, shown.extension, () => shown.component.handleInput?.(data));
  }

  point(id: number, event: Point): boolean {
    const shown = this.mounted.get(id);
    const result = shown && guarded(this.zone, shown.extension, () => point(shown.component, event));
    if (result?.focus && typeof shown?.place === "object") this.focus(shown.component);
    return result !== undefined;
  }

  dismiss(id: number): void {
    const shown = this.mounted.get(id);
    shown?.abandon?.();
    this.unmount(shown);
  }

  clear(): void {
    for (const id of [...this.mounted.keys()]) this.dismiss(id);
  }

  invalidate(): void {
    for (const { extension, component } of this.mounted.values()) {
      guarded(this.zone, extension, () => component.invalidate?.());
    }
    this.requestDraw();
  }

  requestDraw(): void {
    this.timer ??= setTimeout(() => this.draw(), Math.max(0, this.lastDraw + FRAME_MS - performance.now()));
  }

  draw(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.lastDraw = performance.now();
    for (const shown of [...this.mounted.values()]) {
      try {
        this.drawOne(shown);
      } catch (error) {
        this.zone.report(shown.extension, error);
        this.dismiss(shown.id);
      }
    }
    this.alsoDraw();
  }

  private drawOne(shown: Mounted): void {
    const { id, extension, component } = shown;
    if ("focused" in component) component.focused = this.focused() === shown;
    const frame = this.frame(shown);
    const wantsReleases = component.wantsKeyRelease === true;
    const sent = JSON.stringify(frame && [frame, wantsReleases]);
    if (sent === shown.sent || !this.mounted.has(id)) return;
    shown.sent = sent;
    this.zone.send(frame ? { op: "draw", id, extension, wantsReleases, ...frame } : { op: "remove", id });
  }

  private frame({ component, place: where }: Mounted): { slot: Slot; lines: string[] } | undefined {
    const { columns, rows } = terminal.view;
    if (typeof where === "string") return { slot: { kind: where }, lines: linesOf(component, columns) };
    const options = where.options();
    const visible = !where.hidden && options.visible?.(columns, rows) !== false;
    where.placed = visible ? place(options, columns, rows, (width) => linesOf(component, width)) : undefined;
    if (!where.placed) return undefined;
    const { lines, ...bounds } = where.placed;
    return { slot: { kind: "overlay", ...bounds, order: where.order, focused: where.focused }, lines };
  }
}
