// Writes the built-in model catalogue from the data in an installed `@earendil-works/pi-ai` (MIT).
//
//   deno run -A scripts/catalogue.ts PI_AI_FOLDER > runner/models/data/catalogue.jsonl
//
// Each provider is a paragraph: one line about the provider, then one line for each model.

const APIS = ["anthropic-messages", "openai-completions", "openai-responses", "google-generative-ai"];

/** Id, name, the key's variable and the default model. A first run takes the first provider that has a key. */
const PROVIDERS = [
  ["anthropic", "Anthropic", "ANTHROPIC_API_KEY", "claude-opus-5-5"],
  ["openai", "OpenAI", "OPENAI_API_KEY", "gpt-6.2-sol"],
  ["google", "Google", "GEMINI_API_KEY", "gemini-4-argon"],
  ["openrouter", "OpenRouter", "OPENROUTER_API_KEY", "moonshotai/kimi-k2.7-code"],
  ["deepseek", "DeepSeek", "DEEPSEEK_API_KEY", "deepseek-v4-pro"],
  ["xai", "xAI", "XAI_API_KEY", "grok-4.7"],
  ["groq", "Groq", "GROQ_API_KEY", "openai/gpt-oss-120b"],
  ["cerebras", "Cerebras", "CEREBRAS_API_KEY", "gpt-oss-120b"],
  ["zai", "Z.AI", "ZAI_API_KEY", "glm-5.3"],
  ["minimax", "MiniMax", "MINIMAX_API_KEY", "MiniMax-M3"],
  ["moonshotai", "Moonshot AI", "MOONSHOT_API_KEY", "kimi-k2.7-code"],
  ["fireworks", "Fireworks", "FIREWORKS_API_KEY", "accounts/fireworks/models/kimi-k3"],
  ["together", "Together", "TOGETHER_API_KEY", "moonshotai/Kimi-K3"],
  ["baseten", "Baseten", "BASETEN_API_KEY", "zai-org/GLM-5.3"],
  ["meta", "Meta", "META_API_KEY", "muse-spark-1.3"],
  ["xiaomi", "Xiaomi", "XIAOMI_API_KEY", "mimo-v2.6-pro"],
  ["vercel-ai-gateway", "Vercel AI Gateway", "AI_GATEWAY_API_KEY", "zai/glm-5.3"],
];

/** Fields that no wire format of Picket's reads. */
const UNUSED = new Set([
  "provider",
  "type",
  "promptCache",
  "inputLimits",
  "allowedFallbackModels",
  "supportsStrictTools",
  "supportsOpenAIGrammarTools",
  "supportsAdditionalTools",
  "supportsToolSearch",
  "supportsMidConvoSystemMessages",
  "supportsMidConvoToolChanges",
  "supportsMidConvoToolAdditions",
]);

interface Model {
  id: string;
  api: string;
  baseUrl: string;
  headers?: unknown;
}

function paragraph(folder: string, [id, name, variable, defaultModel]: string[]): string {
  const data: Record<string, Record<string, Model>> = JSON.parse(
    Deno.readTextFileSync(`${folder}/dist/providers/data/${id}.json`),
  );
  const models = APIS.flatMap((api) => Object.values(data[api] ?? {}));
  const usual = models.find((model) => model.id === defaultModel);
  if (!usual) throw new Error(`${id} no longer has ${defaultModel}: choose another default`);
  if (models.some((model) => model.headers)) throw new Error(`${id} has models that need headers of their own`);
  const { api, baseUrl } = usual;
  const lines = models.map((model) => {
    const own = {
      ...model,
      api: model.api === api ? undefined : model.api,
      baseUrl: model.baseUrl === baseUrl ? undefined : model.baseUrl,
    };
    return JSON.stringify(own, (key, value) => UNUSED.has(key) ? undefined : value);
  });
  return [JSON.stringify({ id, name, variable, defaultModel, api, baseUrl }), ...lines].join("\n");
}

if (Deno.args.length !== 1) throw new Error("usage: catalogue.ts PI_AI_FOLDER");
console.log(PROVIDERS.map((provider) => paragraph(Deno.args[0], provider)).join("\n\n"));
