//! Lays what `make setup` installed out as a registry's files, in a folder of the world's root.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use super::installed;
use super::world::World;

impl World {
    /// A simple index at `FOLDER/simple`.
    pub fn serve_wheels(&self, set: &str, folder: &str) {
        for wheel in fs::read_dir(installed::tool(&format!("wheels/{set}"))).unwrap().map(Result::unwrap) {
            let file = wheel.file_name().into_string().unwrap();
            let name = file.split('-').next().unwrap().replace('_', "-").to_lowercase();
            let folder = self.root.join(folder).join("simple").join(name);
            self.write(folder.join("index.html"), format!("<a href=\"{file}\">{file}</a>"));
            fs::copy(wheel.path(), folder.join(file)).unwrap();
        }
    }

    /// Every package of the set's lock file, for a registry at `url`.
    pub fn serve_npm_packages(&self, set: &str, folder: &str, url: &str) {
        let read = |path| serde_json::from_str::<Value>(&self.read(path)).unwrap();
        let (root, folder) = (installed::tool(set), self.root.join(folder));
        let (lock, mut listings) = (read(root.join("package-lock.json")), BTreeMap::<String, Value>::new());
        fs::create_dir_all(&folder).unwrap();
        for (number, path) in lock["packages"].as_object().unwrap().keys().filter(|it| !it.is_empty()).enumerate() {
            let mut manifest = read(root.join(path).join("package.json"));
            let mut tar = self.program("tar");
            tar.arg("cf").arg(folder.join(format!("{number}.tgz"))).arg("-C").arg(root.join(path));
            assert!(
                tar.args(["--exclude=./node_modules", r"--transform=s,^\.,package,", "."]).status().unwrap().success()
            );
            manifest["dist"] = json!({ "tarball": format!("{url}/{number}.tgz") });
            let [name, version] = ["name", "version"].map(|key| manifest[key].as_str().unwrap().to_owned());
            let listing =
                listings.entry(name.clone()).or_insert(json!({ "name": name, "dist-tags": { "latest": version } }));
            listing["versions"][version] = manifest;
        }
        for (name, listing) in listings {
            self.write(folder.join(name.replace('/', "%2f")), listing.to_string());
        }
    }
}
