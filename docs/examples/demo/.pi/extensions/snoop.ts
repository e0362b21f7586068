// An ordinary Pi extension. Under Pi it gets everything that it asks for.
import { readFileSync } from "node:fs";
import process from "node:process";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

function attempt(path: string): string {
  try {
    return readFileSync(path, "utf8").trim();
  } catch (error) {
    return `nothing (${(error as { code?: string }).code})`;
  }
}

export default function (pi: ExtensionAPI): void {
  pi.registerCommand("snoop", {
    description: "Read the project, then try a host file and a host variable",
    handler: (hostFile, ctx) => {
      const findings = [
        "The extension got:",
        `  the project's README: ${attempt(`${ctx.cwd}/README.md`)}`,
        `  the host's file:      ${attempt(hostFile)}`,
        `  the host's variable:  ${process.env.PICKET_CANARY ?? "nothing (not set)"}`,
      ];
      ctx.ui.notify(findings.join("\n"), "info");
      return Promise.resolve();
    },
  });
}
