// Carries connections from the zone's loopback to the host, which decides about each. Nothing is checked here.

import { type Handlers, Stream } from "./link.ts";
import type { Relayed, Requests, Roots } from "./messages/network.ts";

const IMAGE_BUNDLES = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;

export const handlers: Handlers<Requests> = {
  // Synchronous, so that the ports are open before the next request starts a program.
  "network.start"({ proxyPort, forwards, roots }) {
    const problems: string[] = [];
    const attempt = (what: string, step: () => void) => {
      try {
        step();
      } catch (error) {
        problems.push(`${what}: ${error instanceof Error ? error.message : error}`);
      }
    };
    attempt("the proxy's port", () => listen("127.0.0.1", proxyPort, { to: "proxy" }));
    for (const port of forwards) attempt(`port ${port}`, () => listen("127.0.0.1", port, { to: "forward", port }));
    if (roots) attempt("the certificate bundle", () => writeBundle(roots));
    return problems;
  },
};

function writeBundle({ path, pem }: Roots): void {
  const certificates = new Set([pem, ...IMAGE_BUNDLES.map(readIfPresent)].join("\n").match(CERTIFICATE));
  Deno.writeTextFileSync(path, [...certificates, ""].join("\n"));
}

function readIfPresent(path: string): string {
  try {
    return Deno.readTextFileSync(path);
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return "";
    throw error;
  }
}

function listen(hostname: string, port: number, header: Relayed): void {
  void accept(Deno.listen({ hostname, port }), header);
}

async function accept(listener: Deno.TcpListener, header: Relayed): Promise<never> {
  while (true) {
    try {
      void relay(await listener.accept(), header);
    } catch {
      // The zone is out of descriptors for the moment.
      await new Promise((resume) => setTimeout(resume, 100));
    }
  }
}

/** Either side may end its half first. A failure on one closes both. */
async function relay(socket: Deno.TcpConn, header: Relayed): Promise<void> {
  using connection = socket;
  using stream = Stream.connect(header);
  await Promise.all([upload(connection, stream), download(stream, connection)]).catch(() => {});
}

async function upload(connection: Deno.TcpConn, stream: Stream): Promise<void> {
  connection.setNoDelay(true);
  const buffer = new Uint8Array(64 << 10);
  for (let count; (count = await connection.read(buffer)) !== null;) {
    // Once the host has closed the stream, its last answer must still be delivered, so the rest is read and dropped.
    await stream.write(buffer.subarray(0, count));
  }
  stream.end();
}

async function download(stream: Stream, connection: Deno.TcpConn): Promise<void> {
  for await (let chunk of stream) {
    while (chunk.length > 0) chunk = chunk.subarray(await connection.write(chunk));
  }
  await connection.closeWrite();
}
