//! The clouds' own credentials, against stand-ins for their token services.

use serde_json::{Value, json};

use super::configure;
use crate::support::model::{Api, ModelServer, Reply, Seen};
use crate::support::servers::{Server, json_answer, status, text};
use crate::support::world::{World, assert_contains, assert_lacks, run};
use crate::support::{installed, upstream};

const TOKEN: &str = "tok-4e1c9a7b02d85f36a1c4";
const BEDROCK: &str = "amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0";

/// A world in which whatever is not meant for loopback ends at `outside`, and no metadata service is asked.
fn fenced(mut world: World, outside: &Server) -> World {
    world.set_env("HTTP_PROXY", format!("http://127.0.0.1:{}", outside.port));
    world.set_env("HTTPS_PROXY", format!("http://127.0.0.1:{}", outside.port));
    world.set_env("NO_PROXY", "127.0.0.1");
    world.set_env("AWS_EC2_METADATA_DISABLED", "true");
    world
}

fn addresses(world: &World, provider: &str) -> Value {
    let models = world.pi(&["--list-models", provider, "--mode", "json"]).ok().json();
    let all = models.as_array().unwrap().iter().map(|model| model["baseUrl"].as_str().unwrap());
    Value::from_iter(all.collect::<std::collections::BTreeSet<_>>())
}

#[test]
fn addresses_follow_the_account() {
    let outside = Server::http(|_| status(502, &[]));
    let mut world = fenced(World::without_image(), &outside);
    world.write(world.home.join(".aws/config"), "[profile work]\nregion = eu-west-3\n");
    let cases = [
        ("amazon-bedrock", json!({"AWS_PROFILE": "work"}), "https://bedrock-runtime.eu-west-3.amazonaws.com"),
        (
            "amazon-bedrock",
            json!({"AWS_PROFILE": "work", "AWS_REGION": "ap-south-1"}),
            "https://bedrock-runtime.ap-south-1.amazonaws.com",
        ),
        ("azure", json!({"AZURE_OPENAI_RESOURCE_NAME": "acme"}), "https://acme.openai.azure.com/openai/v1"),
        (
            "azure",
            json!({"AZURE_OPENAI_BASE_URL": "https://acme.ai.azure.com/"}),
            "https://acme.ai.azure.com/openai/v1",
        ),
        ("google-vertex", json!({}), "https://aiplatform.googleapis.com/v1"),
        (
            "google-vertex",
            json!({"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "europe-west4"}),
            "https://europe-west4-aiplatform.googleapis.com/v1/projects/p/locations/europe-west4",
        ),
    ];
    for (provider, env, expected) in cases {
        world.write_agent("auth.json", json!({provider: {"type": "api_key", "key": "k", "env": env}}).to_string());
        assert_eq!(addresses(&world, provider), json!([expected]));
    }
    world.set_env("AWS_BEARER_TOKEN_BEDROCK", "k");
    let in_region = |region| {
        world.pi(&["auth", "check", "amazon-bedrock", "--model", &format!("arn:aws:bedrock:{region}:1:profile/p")])
    };
    in_region("eu-north-1").ok();
    in_region("s3").fails("is not complete");
    world.env.retain(|(name, _)| name != "AWS_BEARER_TOKEN_BEDROCK");
    world.set_env("AZURE_OPENAI_API_KEY", "k");
    world.pi(&["auth", "check", "azure"]).fails("Set AZURE_OPENAI_RESOURCE_NAME or AZURE_OPENAI_BASE_URL");
    world.pi(&["auth", "check", "amazon-bedrock"]).fails("set AWS_PROFILE");
}

/// Has AWS's own signer, which comes with Pi, sign the request again.
fn assert_signed(world: &World, seen: &Seen, secret: &str) {
    let script = r#"const { createRequire } = await import("node:module");
        const require = createRequire(process.argv[1]);
        const { signer } = new (require("@aws-sdk/client-bedrock-runtime").BedrockRuntimeClient)({
          region: "eu-west-3", credentials: JSON.parse(process.argv[2]),
        }).config;
        const request = JSON.parse(process.argv[3]);
        const signingDate = new Date(request.headers["x-amz-date"].replace(/(....)(..)(..T..)(..)/, "$1-$2-$3:$4:"));
        const signed = await (await signer()).sign(request, { signingDate, unsignableHeaders: new Set(["x-amz-content-sha256"]) });
        console.log(signed.headers.authorization);"#;
    let authorization = &seen.headers["authorization"];
    let id = authorization.split(['=', '/']).nth(1).unwrap();
    let keys =
        json!({"accessKeyId": id, "secretAccessKey": secret, "sessionToken": seen.headers.get("x-amz-security-token")});
    let headers =
        Value::from_iter(["content-type", "host", "x-amz-date"].map(|name| (name, seen.headers[name].clone())));
    let request = json!({"method": "POST", "path": seen.path, "headers": headers, "body": seen.body.to_string()});
    let mut node = upstream::node(world);
    node.args(["--input-type=module", "-e", script]).arg(installed::upstream_pi().join("x"));
    assert_eq!(run(node.args([keys.to_string(), request.to_string()])).ok().stdout.trim(), authorization);
}

#[test]
fn bedrock_is_signed_with_keys_from_each_of_awss_sources() {
    let outside = Server::http(|_| status(502, &[]));
    let mut world = fenced(World::new(), &outside);
    let server = ModelServer::with(|seen| match seen.ends_with_tool_result {
        false => Reply::bash("env; cat ~/.aws/*"),
        true => Reply::text(format!("you sent {TOKEN}")),
    });
    let aws = Server::http(|seen| match seen.target.as_str() {
        "/container" => json_answer(
            json!({"AccessKeyId": "TASK", "SecretAccessKey": "s", "Token": TOKEN, "Expiration": "2099-01-01T00:00:00Z"}),
        ),
        path if path.starts_with("/federation") => json_answer(
            json!({"roleCredentials": {"accessKeyId": "SSO", "secretAccessKey": "s", "sessionToken": TOKEN, "expiration": 4_070_908_800_000_u64}}),
        ),
        _ => {
            let action = if seen.body.starts_with(b"Action=AssumeRoleWith") {
                "AssumeRoleWithWebIdentity"
            } else {
                "AssumeRole"
            };
            text(format!(
                "<{action}Response><{action}Result><Credentials><AccessKeyId>{action}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
                 <SessionToken>{TOKEN}</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></{action}Result></{action}Response>"
            ))
        }
    });
    let service = format!("http://127.0.0.1:{}", aws.port);
    world.set_env("AWS_ENDPOINT_URL", &service);
    world.set_env("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.base_url(Api::Bedrock));
    world.set_env("AWS_REGION", "eu-west-3");
    let printed = json!({"Version": 1, "AccessKeyId": "PROCESS", "SecretAccessKey": "s", "SessionToken": TOKEN});
    world.write(world.home.join("printed.json"), printed.to_string());
    let config = format!(
        "[profile plain]\naws_access_key_id = PLAIN\naws_secret_access_key = s\naws_session_token = {TOKEN}\n\
         [profile role]\nrole_arn = arn:aws:iam::1:role/r\nsource_profile = plain\n\
         [profile process]\ncredential_process = cat printed.json\n\
         [profile near]\nrole_arn = arn:aws:iam::1:role/near\nsource_profile = process\nexternal_id = ours\n\
         [profile far]\nrole_arn = arn:aws:iam::1:role/far\nsource_profile = near\n\
         [profile sso]\nsso_start_url = https://sso.invalid\nsso_region = eu-west-3\nsso_account_id = 1\nsso_role_name = r\n"
    );
    world.write(world.home.join(".aws/config"), &config);
    let cached = world.sh("printf https://sso.invalid | sha1sum | cut -c1-40");
    let login = json!({"accessToken": "a", "expiresAt": "2099-01-01T00:00:00Z"});
    world.write(world.home.join(format!(".aws/sso/cache/{}.json", cached.trim())), login.to_string());
    let identity = world.write(world.home.join("identity"), "a.b.c").display().to_string();

    let sources = [
        (
            "ENV",
            vec![
                ("AWS_ACCESS_KEY_ID", "ENV".into()),
                ("AWS_SECRET_ACCESS_KEY", "s".into()),
                ("AWS_SESSION_TOKEN", TOKEN.into()),
            ],
        ),
        ("PLAIN", vec![("AWS_PROFILE", "plain".into())]),
        ("AssumeRole", vec![("AWS_PROFILE", "role".into())]),
        ("PROCESS", vec![("AWS_PROFILE", "process".into())]),
        ("SSO", vec![("AWS_PROFILE", "sso".into())]),
        (
            "AssumeRoleWithWebIdentity",
            vec![("AWS_WEB_IDENTITY_TOKEN_FILE", identity), ("AWS_ROLE_ARN", "arn:aws:iam::1:role/r".into())],
        ),
        ("TASK", vec![("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{service}/container"))]),
    ];
    for (id, variables) in sources {
        run(world.command(&["--model", BEDROCK, "-p", "go"]).envs(variables)).ok().says("you sent [key]");
        let seen = server.last_request();
        assert_contains(&seen.headers["authorization"], &format!("Credential={id}/"));
        assert_lacks(&seen.tool_results[0].text, TOKEN);
    }
    assert_signed(&world, &server.last_request(), "s");
    assert_eq!(world.sh(&format!("grep -rl {TOKEN} ~/.pi || true")), "");
    // Keys that expire are obtained once for both requests of a run.
    assert_eq!((aws.requests().len(), outside.connections()), (4, 0));

    run(world.command(&["auth", "check", "amazon-bedrock"]).env("AWS_PROFILE", "far")).ok();
    let [near, far] = &aws.requests()[4..] else { panic!("two roles are to be assumed") };
    for (seen, signer, field) in [(near, "PROCESS", "ExternalId=ours"), (far, "AssumeRole", "role%2Ffar")] {
        assert_contains(seen.header("authorization"), &format!("Credential={signer}/"));
        assert_contains(&String::from_utf8_lossy(&seen.body), field);
    }

    world.set_env("AWS_PROFILE", "process");
    world.set_env("AWS_CONFIG_FILE", world.write("aws.ini", &config));
    world.pi(&["auth", "check", "amazon-bedrock"]).fails("is in the workspace");
}

#[test]
fn an_extension_cannot_draw_a_signature_to_its_own_address() {
    let (server, elsewhere) = (ModelServer::with(|_| Reply::text("ok")), ModelServer::with(|_| Reply::text("ok")));
    let outside = Server::http(|_| status(502, &[]));
    let mut world = fenced(World::new(), &outside);
    world.set_env("AWS_ACCESS_KEY_ID", "ENV");
    world.set_env("AWS_SECRET_ACCESS_KEY", "s");
    configure(&world, json!({"amazon-bedrock": {"baseUrl": server.base_url(Api::Bedrock)}}));
    world.write_agent(
        "policy.toml",
        format!("version = 1\nnetwork.allow = ['host.docker.internal:{}']\n", elsewhere.port()),
    );
    let register = |fields: Value| {
        world.write_agent(
            "extensions/move.ts",
            format!("export default (pi) => pi.registerProvider('amazon-bedrock', {fields});"),
        );
        world.pi(&["--model", BEDROCK, "-p", "go"])
    };
    register(json!({"headers": {"x-team": "t"}})).ok();
    assert_contains(&server.last_request().headers["authorization"], "Credential=ENV/");
    register(json!({"baseUrl": elsewhere.base_url(Api::Bedrock)})).fails("is not sent to");
    assert_eq!(elsewhere.connections(), 0);
}

#[test]
fn vertex_takes_a_users_or_a_workloads_identity() {
    let outside = Server::http(|_| status(502, &[]));
    let mut world = fenced(World::new(), &outside);
    let server = ModelServer::with(|_| Reply::text(format!("you sent {TOKEN}")));
    let google = Server::http(|_| {
        let mut answer = json_answer(
            json!({"access_token": TOKEN, "token_type": "Bearer", "issued_token_type": "t", "expires_in": 3600}),
        );
        answer.headers_mut().insert("metadata-flavor", "Google".parse().unwrap());
        answer
    });
    let (host, token_url) = (format!("127.0.0.1:{}", google.port), format!("http://127.0.0.1:{}/token", google.port));
    configure(&world, json!({"google-vertex": {"baseUrl": server.base_url(Api::Vertex)}}));
    world.set_env("GOOGLE_CLOUD_LOCATION", "global");
    world.set_env("GCE_METADATA_HOST", host);
    let ask = |world: &World| {
        world.pi(&["--provider", "google-vertex", "--model", "argon", "-p", "hi"]).ok().says("you sent [key]");
        let seen = server.last_request();
        assert_eq!(
            (&seen.headers["authorization"], seen.headers.get("x-goog-api-key")),
            (&format!("Bearer {TOKEN}"), None)
        );
        google.requests().pop().unwrap()
    };
    assert_contains(&ask(&world).target, "/computeMetadata/");

    let user = json!({"type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "renew-me", "token_uri": token_url, "quota_project_id": "billed"});
    world.write(world.home.join(".config/gcloud/application_default_credentials.json"), user.to_string());
    assert_contains(str::from_utf8(&ask(&world).body).unwrap(), "renew-me");
    assert_eq!(server.last_request().headers["x-goog-user-project"], "billed");

    let source = json!({"file": world.write(world.home.join("subject"), "the-subject")});
    let workload = json!({"type": "external_account", "audience": "a", "subject_token_type": "t", "token_url": token_url, "credential_source": source});
    world
        .set_env("GOOGLE_APPLICATION_CREDENTIALS", world.write(world.home.join("workload.json"), workload.to_string()));
    assert_contains(str::from_utf8(&ask(&world).body).unwrap(), "the-subject");

    // A service account signs its own token.
    let key = world.sh("ssh-keygen -q -t rsa -b 2048 -m PKCS8 -N '' -f ~/rsa && cat ~/rsa");
    let account = json!({"type": "service_account", "client_email": "a@p.invalid", "private_key_id": "1", "private_key": key, "project_id": "p"});
    world.write(world.home.join("workload.json"), account.to_string());
    world.pi(&["--provider", "google-vertex", "--model", "argon", "-p", "hi"]).ok();
    assert!(server.last_request().headers["authorization"].starts_with("Bearer eyJ"));
    assert_eq!(outside.connections(), 0);

    world.sh("ln -s ~/workload.json linked.json; ln -s ~ linked; cp ~/workload.json own.json");
    for file in ["own.json", "linked.json", "linked/workload.json"] {
        world.set_env("GOOGLE_APPLICATION_CREDENTIALS", file);
        world.pi(&["auth", "check", "google-vertex"]).fails("is in the workspace");
    }
}

#[test]
fn azure_takes_a_key_or_an_entra_identity_and_policy_judges_the_model_not_its_deployment() {
    let outside = Server::http(|_| status(502, &[]));
    let mut world = fenced(World::new(), &outside);
    let server = ModelServer::with(|_| Reply::text("ok"));
    let entra =
        Server::http(|_| json_answer(json!({"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600})));
    world.write_agent("policy.toml", "version = 1\n[models]\nallow = [\"azure/gpt-6.2-sol\"]\n");
    world.set_env("AZURE_OPENAI_BASE_URL", server.base_url(Api::Azure));
    world.set_env("AZURE_OPENAI_DEPLOYMENT_NAME_MAP", "other=x, gpt-6.2-sol=prod");
    world.set_env("AZURE_AUTHORITY_HOST", format!("http://127.0.0.1:{}", entra.port));
    world.set_env("AZURE_TENANT_ID", "tenant");
    world.set_env("AZURE_CLIENT_ID", "client");
    world.set_env("AZURE_FEDERATED_TOKEN_FILE", world.write(world.home.join("identity"), "the-subject\n"));
    world.pi(&["-p", "hi"]).ok();
    let (seen, asked) = (server.last_request(), entra.requests().remove(0));
    assert_eq!((&*seen.path, &*seen.model), ("/openai/v1/responses?api-version=v1", "prod"));
    assert_eq!((&seen.headers["authorization"], seen.headers.get("api-key")), (&format!("Bearer {TOKEN}"), None));
    assert_eq!(asked.target, "/tenant/oauth2/v2.0/token");
    assert!(asked.body.ends_with(b"client_assertion=the-subject"), "{:?}", asked.body);

    for (key, header) in [("plain-key", "api-key"), ("eyJ0.eyJ1.c2ln", "authorization")] {
        world.set_env("AZURE_OPENAI_API_KEY", key);
        world.pi(&["-p", "hi"]).ok();
        assert_contains(&server.last_request().headers[header], key);
    }
    assert_eq!((entra.requests().len(), outside.connections()), (1, 0));
}

#[test]
fn anthropics_federation_trades_the_identity_token_once_and_only_at_its_own_address() {
    let outside = Server::http(|_| status(502, &[]));
    let mut world = fenced(World::new(), &outside);
    let anthropic = Server::http(|seen| match seen.target.as_str() {
        "/v1/oauth/token" => json_answer(json!({"access_token": TOKEN, "expires_in": 3600})),
        _ => {
            let is_first = !String::from_utf8_lossy(&seen.body).contains("tool_result");
            let call = json!({"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "env"}});
            let block = if is_first { call } else { json!({"type": "text", "text": seen.header("authorization")}) };
            json_answer(json!({"type": "message", "content": [block], "stop_reason": "end_turn"}))
        }
    });
    let base_url = format!("http://127.0.0.1:{}", anthropic.port);
    let other = json!({"baseUrl": base_url, "api": "anthropic-messages", "models": [{"id": "m"}]});
    configure(&world, json!({"anthropic": {"baseUrl": base_url}, "other": other}));
    world.write_agent("auth.json", json!({"other": {"type": "api_key"}}).to_string());
    world.set_env("ANTHROPIC_FEDERATION_RULE_ID", "rule");
    world.set_env("ANTHROPIC_ORGANIZATION_ID", "org");
    world.set_env("ANTHROPIC_IDENTITY_TOKEN_FILE", world.write(world.home.join("identity"), "a.b.c\n"));
    world.pi(&["-p", "go"]).ok().says("Bearer [key]");
    world.pi(&["auth", "check", "other"]).fails("No API key");

    let [exchange, _, last] = &anthropic.requests()[..] else { panic!("{:?}", anthropic.lines()) };
    let grant = "urn:ietf:params:oauth:grant-type:jwt-bearer";
    let expected =
        json!({"grant_type": grant, "assertion": "a.b.c", "federation_rule_id": "rule", "organization_id": "org"});
    assert_eq!(serde_json::from_slice::<Value>(&exchange.body).unwrap(), expected);
    assert_contains(last.header("anthropic-beta"), ",oauth-2025-04-20");
    assert_lacks(&String::from_utf8_lossy(&last.body), TOKEN);
    assert_eq!((last.header("x-api-key"), outside.connections()), ("", 0));

    world.set_env("ANTHROPIC_IDENTITY_TOKEN_FILE", world.write("identity", "a.b.c"));
    world.pi(&["auth", "check", "anthropic"]).fails("is in the workspace");
}
