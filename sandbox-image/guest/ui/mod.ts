// What the host's terminal interface tells this zone and asks of it.

import type { Complete, FilterKey, Point, PressKey, Render, Tell } from "../messages/ui.ts";
import { complete } from "./completion.ts";
import { current, setEditorText, type Setup } from "./setup.ts";
import { guarded, terminal } from "./zone.ts";

async function runShortcut({ shortcuts, zone }: Setup, key: string): Promise<void> {
  const shortcut = shortcuts.get(key);
  try {
    await shortcut?.handler(zone.context(shortcut.extension));
  } catch (error) {
    zone.report(shortcut!.extension, error);
  }
}

function tell(news: Tell): void {
  switch (news.op) {
    case "look":
      terminal.look = news.look;
      current?.editor?.useProviders(current.providers);
      return current?.stage.invalidate();
    case "view": {
      const before = terminal.view;
      terminal.view = news.view;
      if (before.gitBranch !== news.view.gitBranch) current?.branchWatchers.forEach((watcher) => watcher());
      return before.columns === news.view.columns ? current?.stage.requestDraw() : current?.stage.invalidate();
    }
    case "editorText":
      return setEditorText(news.text);
    case "shortcut":
      return void (current && runShortcut(current, news.key));
    case "dismiss":
      return current?.stage.dismiss(news.id);
  }
}

function press({ id, data }: PressKey): void {
  if (id === null) current?.editor?.press(data);
  else current?.stage.press(id, data);
  current?.stage.draw();
}

function point(event: Point): boolean {
  const handled = event.id === null ? current?.editor?.point(event) : current?.stage.point(event.id, event);
  current?.stage.draw();
  return handled ?? false;
}

function filter({ data }: FilterKey): string | null {
  for (const { extension, handler } of current?.filters ?? []) {
    const verdict = guarded(current!.zone, extension, () => handler(data));
    if (verdict?.consume) return null;
    data = verdict?.data ?? data;
  }
  return data || null;
}

export const handlers = {
  "ui.tell": tell,
  "ui.key": press,
  "ui.point": point,
  "ui.filter": filter,
  "ui.render": (request: Render) => current?.renderers.render(request),
  "ui.complete": (request: Complete, signal: AbortSignal) => complete(current?.providers ?? [], request, signal),
};
