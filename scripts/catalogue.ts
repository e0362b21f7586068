// Prints the built-in model catalogue from the data in an installed `@earendil-works/pi-ai` (MIT). `make catalogue` runs it.
//
// Each provider is a paragraph: one line about the provider, then one line for each model.

/** Id, name, the key's variables and the default model. A first run takes the first provider that has a key. */
const PROVIDERS = [
  ["anthropic", "Anthropic", "ANTHROPIC_AUTH_TOKEN ANTHROPIC_API_KEY", "claude-opus-5-5"],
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
  ["mistral", "Mistral", "MISTRAL_API_KEY", "mistral-medium-latest"],
  ["azure", "Azure OpenAI", "AZURE_OPENAI_API_KEY", "gpt-6.2-sol"],
  ["opencode", "OpenCode Zen", "OPENCODE_API_KEY", "kimi-k3.1-pro"],
  ["opencode-go", "OpenCode Go", "OPENCODE_API_KEY", "kimi-k3.1-pro"],
  ["kimi-coding", "Kimi For Coding", "KIMI_API_KEY", "kimi-for-coding"],
  ["nvidia", "NVIDIA", "NVIDIA_API_KEY", "nvidia/nemotron-3.5-super-vl-120b-a12b"],
  ["ant-ling", "Ant Ling", "ANT_LING_API_KEY", "Ling-3.1-flash"],
  ["zai-coding-cn", "Z.AI Coding CN", "ZAI_CODING_CN_API_KEY", "glm-5.3"],
  ["minimax-cn", "MiniMax CN", "MINIMAX_CN_API_KEY", "MiniMax-M3"],
  ["moonshotai-cn", "Moonshot AI CN", "MOONSHOT_API_KEY", "kimi-k2.7-code"],
  ["qwen-token-plan", "Qwen Token Plan Team", "QWEN_TOKEN_PLAN_TEAM_API_KEY QWEN_TOKEN_PLAN_API_KEY", "qwen3.8-max"],
  [
    "qwen-token-plan-cn",
    "Qwen Token Plan Team CN",
    "QWEN_TOKEN_PLAN_TEAM_CN_API_KEY QWEN_TOKEN_PLAN_CN_API_KEY",
    "qwen3.8-max",
  ],
  [
    "qwen-token-plan-individual",
    "Qwen Token Plan Individual",
    "QWEN_TOKEN_PLAN_INDIVIDUAL_API_KEY QWEN_TOKEN_PLAN_API_KEY",
    "qwen3.8-max",
  ],
  [
    "qwen-token-plan-individual-cn",
    "Qwen Token Plan Individual CN",
    "QWEN_TOKEN_PLAN_INDIVIDUAL_CN_API_KEY QWEN_TOKEN_PLAN_CN_API_KEY",
    "qwen3.8-max",
  ],
  ["xiaomi-token-plan-ams", "Xiaomi Token Plan AMS", "XIAOMI_TOKEN_PLAN_AMS_API_KEY", "mimo-v2.6-pro"],
  ["xiaomi-token-plan-cn", "Xiaomi Token Plan CN", "XIAOMI_TOKEN_PLAN_CN_API_KEY", "mimo-v2.6-pro"],
  ["xiaomi-token-plan-sgp", "Xiaomi Token Plan SGP", "XIAOMI_TOKEN_PLAN_SGP_API_KEY", "mimo-v2.6-pro"],
  ["cloudflare-workers-ai", "Cloudflare Workers AI", "CLOUDFLARE_API_KEY", "@cf/zai-org/glm-5.3"],
  ["cloudflare-ai-gateway", "Cloudflare AI Gateway", "CLOUDFLARE_API_KEY", "workers-ai/@cf/zai-org/glm-5.3"],
  // These come last, since many a machine has their credentials for other work.
  ["google-vertex", "Google Vertex AI", "GOOGLE_CLOUD_API_KEY", "gemini-4-argon"],
  ["amazon-bedrock", "Amazon Bedrock", "AWS_BEARER_TOKEN_BEDROCK", "us.anthropic.claude-opus-5-5"],
  ["huggingface", "Hugging Face", "HF_TOKEN", "moonshotai/Kimi-K2.7-Code"],
  ["typesafe", "TypeSafe", "TYPESAFE_API_KEY", "jev-latest"],
];

/** Pi's other providers. The registry says why for each. */
const LEFT_OUT = ["github-copilot", "google-ai-ultra", "openai-codex", "radius"];

/** Where accounts log in. All but OpenRouter want a client id too, which is the user's or the team's to give. */
const LOGINS: Record<string, object> = {
  "openrouter": { authorizationUrl: "https://openrouter.ai/auth", keyUrl: "https://openrouter.ai/api/v1/auth/keys" },
  "xai": {
    deviceUrl: "https://auth.x.ai/oauth2/device/code",
    tokenUrl: "https://auth.x.ai/oauth2/token",
    scopes: ["openid", "offline_access", "api:access"],
  },
  "kimi-coding": {
    deviceUrl: "https://auth.kimi.com/api/oauth/device_authorization",
    tokenUrl: "https://auth.kimi.com/api/oauth/token",
  },
};

/** Fields that no wire format of Picket's reads. */
const UNUSED = new Set([
  "supportsToolSearch",
]);

/** What Picket takes when a model names none. */
const USUAL_RESIZE = JSON.stringify({ maxWidth: 2000, maxHeight: 2000, maxBytes: 4718592, jpegQuality: 80 });

interface Model {
  id: string;
  type: string;
  api: string;
  baseUrl: string;
  inputLimits?: { images?: { resize?: object } };
}

function paragraph(folder: string, [id, name, variables, defaultModel]: string[]): string {
  const data: Record<string, Record<string, Model>> = JSON.parse(Deno.readTextFileSync(`${folder}/${id}.json`));
  const models = Object.values(data).flatMap((ofApi) => Object.values(ofApi));
  const named = models.filter((model) => model.id === defaultModel);
  const usual = named.find(({ type }) => type === "chat") ?? named[0];
  if (!usual) throw new Error(`${id} no longer has ${defaultModel}: choose another default`);
  const { api, baseUrl } = usual;
  const lines = models.map((model) => {
    const resize = model.inputLimits?.images?.resize;
    const unusual = resize && JSON.stringify(resize) !== USUAL_RESIZE ? { images: { resize } } : undefined;
    const own = {
      ...model,
      provider: undefined,
      type: model.type === "chat" ? undefined : model.type,
      api: model.api === api ? undefined : model.api,
      baseUrl: model.baseUrl === baseUrl ? undefined : model.baseUrl,
      inputLimits: model.type === "classifier" ? model.inputLimits : unusual,
    };
    return JSON.stringify(own, (key, value) => UNUSED.has(key) ? undefined : value);
  });
  const header = { id, name, keyVariables: variables.split(" "), login: LOGINS[id], defaultModel, api, baseUrl };
  return [JSON.stringify(header), ...lines].join("\n");
}

if (Deno.args.length !== 1) throw new Error("usage: catalogue.ts PI_AI_FOLDER");
const folder = `${Deno.args[0]}/dist/providers/data`;
const known = [...PROVIDERS.map(([id]) => id), ...LEFT_OUT, ".manifest"];
for (const { name } of Deno.readDirSync(folder)) {
  if (!known.some((id) => name === `${id}.json`)) throw new Error(`${name} is new: add it to PROVIDERS or LEFT_OUT`);
}
console.log(PROVIDERS.map((provider) => paragraph(folder, provider)).join("\n\n"));
