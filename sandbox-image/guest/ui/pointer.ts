// The host's mouse events as Pi's: a press that stays in its cell is a click, and a drag goes to whoever took the press.

import type { Point } from "../messages/ui.ts";
import type { Component } from "./zone.ts";

const DOUBLE_CLICK_MS = 500;

export interface Handled {
  handled?: boolean;
  capture?: boolean;
  focus?: boolean;
  /** A container names the child that took the event. */
  target?: { component: Component; originX: number; originY: number; width: number; height: number };
}

let press: { at: string; moved: boolean; taken?: Handled } | undefined;
let click = { at: "", time: 0, count: 0 };

/** `undefined` when the component leaves the event to the host. */
export function point(component: Component, { id: _, kind, wheelDelta, ...event }: Point): Handled | undefined {
  const at = `${event.screenX},${event.screenY},${event.button}`;
  const send = (type: string, more: object, target?: Handled["target"]) => {
    const local = target && {
      x: event.screenX - target.originX,
      y: event.screenY - target.originY,
      width: target.width,
      height: target.height,
    };
    const result = (target?.component ?? component).handleMouse?.({ ...event, ...local, ...more, type });
    return result?.handled || result?.capture || result?.focus ? result : undefined;
  };
  if (kind === "wheel") return send(kind, { wheelDelta });
  if (kind === "press") return (press = { at, moved: false, taken: send(kind, {}) }).taken;
  if (!press) return undefined;
  const { taken } = press;
  press.moved ||= at !== press.at;
  if (taken) send(kind, {}, taken.target);
  if (kind === "drag" || press.moved) return taken;
  const isRepeated = click.at === at && performance.now() - click.time < DOUBLE_CLICK_MS;
  click = { at, time: performance.now(), count: isRepeated ? click.count + 1 : 1 };
  return send("click", { clickCount: click.count }, taken?.target) ?? taken;
}
