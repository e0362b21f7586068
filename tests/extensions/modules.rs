//! How an extension's files find each other, with upstream Pi as the peer, and what the zone keeps of them.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use serde_json::json;

use super::{extension, user_extension};
use crate::support::model::Reply;
use crate::support::upstream;
use crate::support::world::{World, assert_contains};

const FILES: [(&str, &str); 28] = [
    ("package.json", r##"{ "name": "own", "type": "module", "imports": { "#count": "./count.ts" } }"##),
    ("plain.ts", "export const plain: string = 'plain';"),
    ("both.js", "export default 'both.js';"),
    ("both.ts", "export default 'both.ts';"),
    ("folder/index.ts", "export * from '../plain.js'; export const here = import.meta.url.split('/').slice(-2);"),
    ("twin.ts", "export default 'the file';"),
    ("twin/index.ts", "export default 'the folder';"),
    ("count.ts", "globalThis.runs = (globalThis.runs ?? 0) + 1; export const box = {};"),
    ("required.ts", "module.exports = { box: require('./count').box, data: require('./data.json').a };"),
    ("hen.ts", "import { egg } from './egg'; export function hen() { return 'hen ' + egg(); }"),
    ("egg.ts", "import { hen } from './hen'; export function egg() { return typeof hen; }"),
    ("data.json", r#"{ "a": 1 }"#),
    ("old.cjs", "module.exports = function old() { return 'old'; }; module.exports.named = 'named';"),
    ("native.mjs", "export const native = typeof __filename;"),
    (
        "mixed.js",
        "import { Type } from 'typebox'; export { box } from './count.js'; export const kind = Type.Null().type;",
    ),
    ("object.ts", "export default { word: 'inner', say() { return this.word; } };"),
    ("waits.ts", "export const waited = await Promise.resolve('waited');"),
    ("marked.ts", "\u{feff}export const marked = 'é';\r\n"),
    ("zero.ts", "export const zero = 'a\0b';"),
    ("script.mts", "#!/usr/bin/env node\nexport const script = 'script';"),
    ("program.ts", "export const program = import.meta.main ? 'run' : 'imported';"),
    ("helper.ts", "export const helper = [Boolean(module.parent), module.paths.length > 0, module.children];"),
    ("node_modules/sqlite/package.json", r#"{ "name": "sqlite" }"#),
    ("node_modules/sqlite/index.js", "exports.open = 'the package';"),
    ("late.ts", "export const late = 'late';"),
    ("broken.ts", "let = = 1"),
    ("node_modules/dep/package.json", r#"{ "name": "dep", "exports": { "import": "./in.ts", "require": "./no.js" } }"#),
    ("node_modules/dep/in.ts", "export const dep: string = 'dep';"),
];

const IMPORTS: &str = "
    import path, { sep } from 'path'; import Emitter from 'node:events';
    import { plain, here } from './folder'; import both from './both'; import twin from './twin';
    import { box } from './count.ts'; import { box as aliased } from '#count'; import { box as linked } from './link.ts';
    import required from './required'; import { hen } from './hen.js'; import data from './data.json';
    import old, { named } from './old.cjs'; import { native } from './native.mjs'; import * as mixed from './mixed.js';
    import { say as inner } from './object'; import { waited } from './waits'; import { marked } from './marked';
    import { zero } from './zero'; import { script } from './script.mjs'; import { dep } from 'dep';
    import { program } from './program'; import { helper } from './helper'; import { open } from 'sqlite';
    import { listenerCount } from 'node:process'; import { calculateCost } from '@earendil-works/pi-ai';";

const REPORT: &str = "tool('report', async () => ({
    builtins: [path.join('a', 'b'), sep, new Emitter().listenerCount('x')],
    found: [plain, here, both, twin, hen(), data.a, required.data, old(), named, native, mixed.kind, dep],
    forms: [inner(), waited, marked, zero, script, import.meta.resolve('./plain.ts').split('/').at(-1)],
    pieces: [sdk.VERSION, typeof sdk.getAgentDir(), sdk.formatSize(2048), sdk.truncateHead('a'), calculateCost.length],
    odd: [program, helper, open, listenerCount('none'), inner === inner],
    once: [globalThis.runs, [aliased, linked, required.box, mixed.box].map((other) => other === box)],
    late: [(await import('./late')).late, (await import(new URL('./late.ts?1', import.meta.url).href)).late],
    failed: await Promise.all(['./none', 'none', './broken'].map((name) => import(name).then(() => 0, () => 1))),
}))";

fn report(world: &World) -> String {
    world.calls(&[], [Reply::tool("report", json!({}))]).results.remove(0)
}

fn cache(world: &World) -> PathBuf {
    world.agent.join("picket/homes/shared/user/cache/any/modules")
}

#[test]
fn every_way_to_import_gives_what_it_gives_in_pi_with_a_cold_cache_and_a_warm_one() {
    let world = World::new();
    let folder = world.agent.join("extensions/own");
    for (name, text) in FILES {
        world.write(folder.join(name), text);
    }
    std::os::unix::fs::symlink("count.ts", folder.join("link.ts")).unwrap();
    world.write(folder.join("index.ts"), format!("{IMPORTS}{}", extension(REPORT)));

    let model = world.script([Reply::tool("report", json!({})), Reply::text("done")]);
    upstream::pi(&world, &["-p", "go"]).ok();
    let expected = model.tool_results().remove(0).text;
    assert_contains(&expected, r#""once":[1,[true,true,true,true]]"#);
    for _ in 0..3 {
        assert_eq!(report(&world), expected);
    }

    // V8 tells sources apart by their length alone.
    world.write(folder.join("plain.ts"), "export const plain: string = 'PLAIN';");
    fs::remove_file(folder.join("both.js")).unwrap();
    assert_eq!(report(&world), expected.replace("\"plain\"", "\"PLAIN\"").replace("both.js", "both.ts"));
}

#[test]
fn the_cache_gives_up_its_oldest_entries_and_survives_damaged_ones() {
    let world = World::new();
    user_extension(&world, "a", "tool('report', () => 'first')");
    assert_eq!(report(&world), "first");
    let entry = fs::read_dir(cache(&world)).unwrap().next().unwrap().unwrap().path();
    let [old, recent] = ["old", "recent"].map(|name| cache(&world).join(name));
    for (path, time) in [(&old, SystemTime::UNIX_EPOCH), (&recent, SystemTime::now())] {
        let file = File::create(path).unwrap();
        file.set_len(40 << 20).and_then(|()| file.set_modified(time)).unwrap();
    }
    fs::write(&entry, "damage").unwrap();
    assert_eq!(report(&world), "first");
    assert_eq!([old.exists(), recent.exists()], [false, true]);
}

#[test]
fn extensions_learn_that_the_run_is_offline() {
    let mut world = World::new();
    user_extension(&world, "a", "tool('report', () => String(process.env.PI_OFFLINE))");
    assert_eq!(report(&world), "undefined");
    assert_eq!(world.calls(&["--offline"], [Reply::tool("report", json!({}))]).results, ["1"]);
    world.set_env("PI_OFFLINE", "true");
    assert_eq!(report(&world), "1");
}

#[test]
fn an_import_that_is_hidden_from_jiti_works_from_kept_bytecode_too() {
    let world = World::new();
    user_extension(&world, "a", "tool('report', async () => (await eval('import(\"node:path\")')).sep)");
    let with_node = world.write_agent("first.ts", extension("void fs.readdirSync"));
    for _ in 0..3 {
        let calls = [Reply::tool("report", json!({}))];
        assert_eq!(world.calls(&["-e", with_node.to_str().unwrap()], calls).results, ["/"]);
    }
}

#[test]
fn a_package_that_was_missing_once_does_not_change_how_its_importer_loads() {
    let world = World::new();
    let folder = world.agent.join("extensions/own");
    world.write(folder.join("native.mjs"), "import 'dep'; export const kind = typeof __filename;");
    world.write(
        folder.join("index.ts"),
        format!("import {{ kind }} from './native.mjs';{}", extension("tool('report', () => kind)")),
    );
    let _model = world.script([]);
    world.pi(&["-p", "go"]).fails("dep");
    world.write(folder.join("node_modules/dep/package.json"), r#"{ "name": "dep" }"#);
    world.write(folder.join("node_modules/dep/index.js"), "");
    assert_eq!(report(&world), "undefined");
}
