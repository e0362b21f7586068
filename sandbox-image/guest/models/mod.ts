// Models for extensions: the providers that they register, and the calls that they make through the host.

import { need } from "../extensions/host.ts";
import { whenLoaded } from "../extensions/libraries.ts";
import type { Extension, Foreign } from "../extensions/types.ts";
import type { Handlers } from "../link.ts";
import type { Requests } from "../messages/models.ts";
import { authorize } from "./auth.ts";
import { routeBedrock } from "./bedrock.ts";
import { setCatalogue } from "./catalogue.ts";
import { callBack } from "./complete.ts";
import { routePlaceholders } from "./fetch.ts";
import { receive } from "./host.ts";
import { login } from "./login.ts";
import * as providers from "./providers.ts";
import { createRegistry, shareModels } from "./registry.ts";
import { registerRouter, route, unregisterRouter } from "./routers.ts";
import { runStream } from "./stream.ts";
import { runTask } from "./tasks.ts";

export const handlers: Handlers<Requests> = {
  "models.catalogue": setCatalogue,
  "models.authorize": authorize,
  "models.stream": runStream,
  "models.task": runTask,
  "models.callBack": callBack,
  "models.route": route,
  "models.login": login,
  "models.output": receive,
};

/** The part of Pi's API that concerns models. It loads none of Pi's libraries before an extension needs one. */
export const models = {
  api: (extension: Extension) => ({
    registerProvider(provider: Foreign, config?: Foreign) {
      need("models", extension, "registerProvider");
      providers.register(extension, provider, config);
    },
    unregisterProvider(id: string) {
      need("models", extension, "unregisterProvider");
      providers.unregister(extension, id);
    },
    registerVirtualModel(definition: Foreign) {
      need("models", extension, "registerVirtualModel");
      registerRouter(extension, definition);
    },
    unregisterVirtualModel(provider: string, id: string) {
      need("models", extension, "unregisterVirtualModel");
      unregisterRouter(extension, provider, id);
    },
  }),
  registry: (extension: Extension): Foreign => createRegistry(extension, models.api(extension)),
  loaded: providers.loaded,
  reset: providers.reset,
};

routePlaceholders();
whenLoaded("pi-ai", routeBedrock);
whenLoaded("pi-coding-agent", shareModels);
