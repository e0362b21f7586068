// Carries connections between the zone's loopback and the host, which decides about each. Nothing is checked here.

import { type Handlers, Stream } from "./link.ts";
import type { FileRequest, Relayed, Requests, Roots } from "./messages/network.ts";

const IMAGE_BUNDLES = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const CERTIFICATE = /-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g;
/** `recipe/requests.c` connects here. */
const REQUESTS = "/dev/shm/picket-requests";

const listening = new Set<number>();

// Those that listen are synchronous, so that the ports are open before the next request starts a program.
export const handlers: Handlers<Requests> = {
  "network.start"({ proxyPort, forwards, roots }) {
    const problems: string[] = [];
    const attempt = (what: string, step: () => void) => {
      try {
        step();
      } catch (error) {
        problems.push(`${what}: ${error instanceof Error ? error.message : error}`);
      }
    };
    attempt("the proxy's port", () => listen(proxyPort, { to: "proxy" }));
    for (const port of forwards) attempt(`port ${port}`, () => listen(port, { to: "forward", port }));
    attempt("the certificate bundle", () => writeBundle(roots));
    return problems;
  },

  "network.takeRequests"() {
    void accept(Deno.listen({ transport: "unix", path: REQUESTS }), { to: "workspace" });
  },

  async "network.dial"({ port, stream: id }) {
    using stream = Stream.take(id);
    // Node gives a server on `localhost` only one of the two.
    await carry(
      await Deno.connect({ hostname: "127.0.0.1", port }).catch(() => Deno.connect({ hostname: "::1", port })),
      stream,
    );
  },
};

function writeBundle({ path, pem }: Roots): void {
  const draft = `${path}.new`;
  if (pem === null) {
    Deno.symlinkSync(IMAGE_BUNDLES.find(exists) ?? "/dev/null", draft);
  } else {
    const own = IMAGE_BUNDLES.filter(exists).map((bundle) => Deno.readTextFileSync(bundle));
    Deno.writeTextFileSync(draft, [...new Set([pem, ...own].join("\n").match(CERTIFICATE)), ""].join("\n"));
  }
  Deno.renameSync(draft, path);
}

function exists(path: string): boolean {
  try {
    return Deno.statSync(path).isFile;
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return false;
    throw error;
  }
}

function listen(port: number, header: Relayed): void {
  if (!listening.has(port)) void accept(Deno.listen({ hostname: "127.0.0.1", port }), header);
  listening.add(port);
}

async function accept(listener: Deno.Listener, header: Relayed | FileRequest): Promise<never> {
  while (true) {
    try {
      void relay(await listener.accept(), header);
    } catch {
      // The zone is out of descriptors for the moment.
      await new Promise((resume) => setTimeout(resume, 100));
    }
  }
}

async function relay(socket: Deno.Conn, header: Relayed | FileRequest): Promise<void> {
  using stream = Stream.connect(header);
  await carry(socket, stream);
}

/** Either side may end its half first. A failure on one closes both. */
async function carry(socket: Deno.Conn, stream: Stream): Promise<void> {
  using connection = socket;
  await Promise.all([upload(connection, stream), download(stream, connection)]).catch(() => {});
}

async function upload(connection: Deno.Conn | Deno.TcpConn, stream: Stream): Promise<void> {
  if ("setNoDelay" in connection) connection.setNoDelay(true);
  const buffer = new Uint8Array(64 << 10);
  for (let count; (count = await connection.read(buffer)) !== null;) {
    // Once the host has closed the stream, its last answer must still be delivered, so the rest is read and dropped.
    await stream.write(buffer.subarray(0, count));
  }
  stream.end();
}

async function download(stream: Stream, connection: Deno.Conn): Promise<void> {
  for await (let chunk of stream) {
    while (chunk.length > 0) chunk = chunk.subarray(await connection.write(chunk));
  }
  await connection.closeWrite();
}
