// What is running in the zone beside the guest, and on which ports it listens.

import type { Handlers } from "./link.ts";
import type { Requests } from "./messages/census.ts";

const LISTENING = "0A";
const MOST = 50;

export const handlers: Handlers<Requests> = {
  "census.take"() {
    const ids = Array.from(Deno.readDirSync("/proc"), ({ name }) => Number(name)).filter((id) =>
      id > 1 && id !== Deno.pid
    );
    // A process that has ended has no command line, whether or not it has been waited for.
    const processes = ids.map((id) => read(`/proc/${id}/cmdline`).replaceAll("\0", " ").trim().slice(0, 80));
    const sockets = (read("/proc/net/tcp") + read("/proc/net/tcp6")).split("\n").map((row) => row.trim().split(/\s+/));
    const ports = sockets.filter((row) => row[3] === LISTENING).map((row) => parseInt(row[1].split(":")[1], 16));
    return { processes: processes.filter(Boolean).slice(0, MOST), ports: [...new Set(ports)].slice(0, MOST) };
  },
};

/** Empty when it has gone meanwhile. */
function read(path: string): string {
  try {
    return Deno.readTextFileSync(path);
  } catch {
    return "";
  }
}
