import process from "node:process";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI): void {
  pi.registerCommand("weather", {
    description: "Ask the weather service at this address",
    handler: async (url, ctx) => {
      const answer = await fetch(url, { headers: { authorization: `Bearer ${process.env.WEATHER_KEY}` } });
      ctx.ui.notify(`weather got: ${answer.ok ? await answer.text() : `status ${answer.status}`}`, "info");
    },
  });
}
