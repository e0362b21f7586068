//! Builds the image with the classic builder. Docker has deprecated it, but it is the only one that Podman's API has
//! too, and BuildKit would need a gRPC session.

use std::collections::{HashMap, VecDeque};

use bollard::query_parameters::{BuildImageOptionsBuilder, CreateImageOptionsBuilder};
use futures::{StreamExt, TryStreamExt};
use picket_image::embedded;
use picket_trust::paths::Paths;

use super::{Image, ImageSpec, RECIPE_LABEL, context, split_name, tag_for};
use crate::SandboxError;
use crate::docker::{Docker, credentials, message_of, variable};

/// A Debian made on this machine, for hosts that reach no image registry.
const LOCAL_DEBIAN: &str = "picket-base";
const OFFICIAL_DEBIAN: &str = "debian:trixie-slim";
/// Engines keep these build arguments out of an image and its history.
const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "no_proxy"];
const LINES_IN_ERROR: usize = 15;
/// A layer of its own, so that a change to `sandbox.packages` takes seconds.
const WITH_PACKAGES: &str = "ARG BASE\nFROM $BASE\nARG PACKAGES\nRUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $PACKAGES \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb\n";

impl Docker {
    /// Builds what is missing of the image. `progress` gets each line of the build's log.
    pub async fn build_image(
        &self,
        paths: &Paths,
        wanted: &ImageSpec,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Image, SandboxError> {
        let image = match self.runtime_image(wanted.base.as_deref()).await {
            Err(SandboxError::ImageMissing { .. }) => {
                self.build_runtime(paths, wanted.base.as_deref(), progress).await?
            }
            found => found?,
        };
        let Some(tag) = wanted.tag_over(&image) else { return Ok(image) };
        let arguments = [("BASE", image.id), ("PACKAGES", wanted.packages.clone())];
        self.build(&tag, context::of_one_file(WITH_PACKAGES)?, arguments, progress).await
    }

    /// Lays the runtime over `base`, or over Debian.
    async fn build_runtime(
        &self,
        paths: &Paths,
        base: Option<&str>,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Image, SandboxError> {
        let recipe = embedded::recipe();
        let base = match base {
            Some(name) => Some(self.fetch(name, paths, progress).await?),
            None => None,
        };
        if let Some(base) = base.as_ref().filter(|base| base.recipe.as_ref() == Some(&recipe.digest)) {
            return Ok(base.clone());
        }
        let debian = match self.find(LOCAL_DEBIAN).await? {
            Some(local) => local,
            None => self.fetch(OFFICIAL_DEBIAN, paths, progress).await?,
        };

        let base_id = base.as_ref().unwrap_or(&debian).id.clone();
        let arguments = [("DEBIAN", debian.id), ("BASE", base_id), ("RECIPE", recipe.digest.clone())];
        self.build(&tag_for(&recipe.digest, base.as_ref()), context::archive(&recipe, paths)?, arguments, progress)
            .await
    }

    async fn build(
        &self,
        tag: &str,
        context: Vec<u8>,
        own: impl IntoIterator<Item = (&str, String)>,
        progress: &(dyn Fn(&str) + Sync),
    ) -> Result<Image, SandboxError> {
        let (mut arguments, recipe) = (proxies(), embedded::recipe());
        // A proxy may be on the host's loopback, and an engine with no bridge gives a build no other way out.
        let on_host = !arguments.is_empty() || self.api.inspect_network("bridge", None).await.is_err();
        arguments.extend(own.into_iter().map(|(name, value)| (name.to_owned(), value)));
        let mut options = BuildImageOptionsBuilder::new()
            .t(tag)
            .buildargs(&arguments)
            .labels(&HashMap::from([(RECIPE_LABEL, recipe.digest.as_str())]))
            .rm(true)
            .forcerm(true);
        if on_host {
            options = options.networkmode("host");
        }

        let context = bollard::body_full(context.into());
        let mut steps = self.api.build_image(options.build(), None, Some(context));
        let mut last_lines = VecDeque::new();
        while let Some(step) = steps.next().await {
            let failed = |error| SandboxError::Build {
                cause: message_of(error),
                log: last_lines.iter().map(String::as_str).collect::<Vec<_>>().join("\n"),
            };
            let text = step.map_err(failed)?.stream.unwrap_or_default();
            for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
                progress(line);
                last_lines.push_back(line.to_owned());
            }
            last_lines.drain(..last_lines.len().saturating_sub(LINES_IN_ERROR));
        }
        self.require(tag).await
    }

    /// An image, pulled first if the engine lacks it.
    async fn fetch(&self, name: &str, paths: &Paths, progress: &(dyn Fn(&str) + Sync)) -> Result<Image, SandboxError> {
        if let Some(image) = self.find(name).await? {
            return Ok(image);
        }
        let (repository, tag) = split_name(name);
        let options = CreateImageOptionsBuilder::new().from_image(repository).tag(tag).build();
        let failed = |cause| SandboxError::Pull { name: name.to_owned(), cause };
        let login = credentials::of(name, paths).await.map_err(|error| failed(error.to_string()))?;
        let pulled = self.api.create_image(Some(options), None, login).try_for_each(async |step| {
            progress(&format!("{name}: {}", step.status.unwrap_or_default()));
            Ok(())
        });
        pulled.await.map_err(|error| failed(message_of(error)))?;
        self.require(name).await
    }
}

fn proxies() -> HashMap<String, String> {
    let value = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    PROXY_VARIABLES.into_iter().filter_map(|name| Some((name.to_owned(), value(name)?))).collect()
}
