// The program that stands in for the host on an engine that cannot see its files. It works in the volume's root.

import { type Handler, type Handlers, serve, Stream } from "../link.ts";
import type { Requests } from "../messages/courier.ts";
import { collect, settle } from "./collect.ts";
import { lay } from "./lay.ts";
import { discard, sweep } from "./store.ts";

const [lease, port] = Deno.args;

const handlers: Handlers<Requests> = {
  "courier.renew": () => Deno.writeTextFileSync(`${lease}/beat`, "."),
  async "courier.lay"({ parcels, stream: id }) {
    using stream = Stream.take(id);
    return await lay(parcels, stream);
  },
  async "courier.collect"({ folder, stream: id }) {
    using stream = Stream.take(id);
    await collect(folder, stream);
  },
  "courier.settle": ({ folder }) => settle(folder),
  async "courier.leave"({ folder }) {
    handlers["courier.renew"] = () => {};
    await discard(folder);
    await sweep();
  },
};

for (const folder of ["blobs", "trees", lease]) Deno.mkdirSync(folder, { recursive: true });
// On a cluster, a zone shows that it cannot reach other pods by failing to reach this one.
(async () => {
  for await (const connection of Deno.listen({ port: Number(port) })) connection.close();
})().catch((error) => Deno.env.has("PICKET_NODE") && Promise.reject(error));

await serve((method) => Promise.resolve(handlers[method as keyof Requests] as Handler));
// The host is gone, so its zones need not wait for the lease to lapse.
await discard(`${lease}/beat`);
Deno.exit(0);
