//! The protocol's reference servers, which `npx` and `uvx` download from registries on loopback.

use serde_json::json;

use super::configure;
use crate::network::audited;
use crate::packages::with_registry;
use crate::support::model::Reply;
use crate::support::world::{assert_contains, assert_lacks};

#[test]
fn the_servers_from_npm_and_pypi_run_contained() {
    let (mut world, registry) = with_registry();
    let url = format!("http://localhost:{}", registry.port);
    world.serve_npm_packages("mcp", "registry", &url);
    world.serve_wheels("mcp", "registry");
    world.set_env("PIP_CONFIG_FILE", "/dev/null");
    world.set_env("PIP_INDEX_URL", format!("{url}/simple"));
    world.set_env("ON_THE_HOST", "CANARY");
    let canary = world.write(world.home.join("canary"), "CANARY");
    world.write("notes", "in the workspace");
    let npx = |args: &[&str]| json!({ "command": "npx", "args": args, "exposure": "deferred" });
    let servers = json!({
        "files": npx(&["-y", "@modelcontextprotocol/server-filesystem", "/"]),
        "all": npx(&["@modelcontextprotocol/server-everything"]),
        "time": { "command": "uvx", "args": ["mcp-server-time"] },
    });
    configure(&world, &servers);

    let call = |tool: &str, arguments| {
        super::script(&format!("return (await tools.mcp__{tool}({arguments})).content[0].text"))
    };
    let calls = [
        call("files__read_text_file", json!({ "path": world.project.join("notes") })),
        call("files__read_text_file", json!({ "path": canary })),
        call("all__get_env", json!({})),
        call(
            "time__convert_time",
            json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo" }),
        ),
        Reply::bash(&format!("curl -s http://{}/zod", registry.host())),
    ];
    let ran = world.calls(&[], calls);
    ran.outcome.never_says("not connected");
    for (result, part) in
        ran.results.iter().zip(["in the workspace", "Script completed", "mcp-all", "T21:00", "Policy denies"])
    {
        assert_contains(result, part);
        assert_lacks(result, "CANARY");
    }
    assert!(audited(&world, "connection").iter().any(|record| record["package"] == "mcp:time"));
    assert_eq!(world.sh("ls -A"), "notes\n");
}
