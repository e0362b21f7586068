//! Which image a run uses. Its tag follows the recipe and the base, so a changed one is never mistaken for it.

mod build;
mod context;

use std::collections::BTreeSet;

use bollard::query_parameters::{ListImagesOptionsBuilder, RemoveImageOptions, TagImageOptionsBuilder};
use picket_image::embedded;
use picket_policy::SandboxPolicy;
use sha2::{Digest, Sha256};

use super::{Docker, is_not_found};
use crate::{Image, SandboxError};
pub use context::npm_registries;

const REPOSITORY: &str = "picket-sandbox";
const RECIPE_LABEL: &str = "picket.recipe";

/// What policy wants of the image.
#[derive(Clone, Debug, Default)]
pub struct ImageSpec {
    pub base: Option<String>,
    /// Sorted, and parted by spaces.
    packages: String,
}

impl ImageSpec {
    pub fn of(policy: &SandboxPolicy) -> Self {
        let packages: BTreeSet<_> = policy.packages.iter().map(|name| name.value.to_string()).collect();
        Self {
            base: policy.image.as_ref().map(|image| image.value.clone()),
            packages: Vec::from_iter(packages).join(" "),
        }
    }

    /// The name of `image` with the packages, if there are any.
    fn tag_over(&self, image: &Image) -> Option<String> {
        let digest = || hex::encode(&Sha256::digest(format!("{} {}", image.id, self.packages))[..6]);
        (!self.packages.is_empty()).then(|| format!("{REPOSITORY}:{}-{}", embedded::recipe().digest, digest()))
    }
}

impl Docker {
    /// Fails with [`SandboxError::ImageMissing`] until it is built.
    pub async fn image(&self, wanted: &ImageSpec) -> Result<Image, SandboxError> {
        let image = self.runtime_image(wanted.base.as_deref()).await?;
        match wanted.tag_over(&image) {
            Some(tag) => self.require(&tag).await,
            None => Ok(image),
        }
    }

    /// Picket's layer over `base`. A base that already has it is used as it is.
    async fn runtime_image(&self, base: Option<&str>) -> Result<Image, SandboxError> {
        let recipe = embedded::recipe().digest;
        let base = match base {
            Some(name) => Some(self.require(name).await?),
            None => None,
        };
        match base {
            Some(base) if base.recipe.as_ref() == Some(&recipe) => Ok(base),
            base => self.require(&tag_for(&recipe, base.as_ref())).await,
        }
    }

    /// Gives an image a further name, such as `registry.example/team/dev:1`.
    pub async fn tag(&self, image: &Image, name: &str) -> Result<(), SandboxError> {
        let (repository, tag) = split_name(name);
        let options = TagImageOptionsBuilder::new().repo(repository).tag(tag).build();
        self.api.tag_image(&image.id, Some(options)).await.map_err(self.failed("tag the image"))
    }

    /// Removes the images that other recipes built, which this version of Picket does not use, and names them.
    pub async fn remove_outdated_images(&self) -> Result<Vec<String>, SandboxError> {
        let filters = [("label", vec![RECIPE_LABEL])].into();
        let options = ListImagesOptionsBuilder::new().filters(&filters).build();
        let mut images = self.api.list_images(Some(options)).await.map_err(self.failed("list images"))?;
        let recipe = embedded::recipe().digest;
        images.retain(|image| image.labels.get(RECIPE_LABEL) != Some(&recipe));
        let ours = |name: &String| split_name(name).0.rsplit('/').next() == Some(REPOSITORY);
        let mut removed = Vec::new();
        for name in images.into_iter().flat_map(|image| image.repo_tags).filter(ours) {
            // The engine refuses one that a container still uses.
            if self.api.remove_image(&name, None::<RemoveImageOptions>, None).await.is_ok() {
                removed.push(name);
            }
        }
        Ok(removed)
    }

    async fn require(&self, name: &str) -> Result<Image, SandboxError> {
        self.find(name).await?.ok_or_else(|| SandboxError::ImageMissing { name: name.to_owned() })
    }

    async fn find(&self, name: &str) -> Result<Option<Image>, SandboxError> {
        match self.api.inspect_image(name).await {
            Ok(found) => Ok(Some(Image {
                name: name.to_owned(),
                id: found.id.unwrap_or_else(|| name.to_owned()),
                bytes: found.size.unwrap_or_default(),
                recipe: found.config.and_then(|config| config.labels?.remove(RECIPE_LABEL)),
            })),
            Err(error) if is_not_found(&error) => Ok(None),
            Err(error) => Err(self.failed("look up the image")(error)),
        }
    }
}

fn tag_for(recipe: &str, base: Option<&Image>) -> String {
    match base {
        Some(base) => format!("{REPOSITORY}:{recipe}-{}", hex::encode(&Sha256::digest(&base.id)[..6])),
        None => format!("{REPOSITORY}:{recipe}"),
    }
}

/// An image's repository, and its tag or digest.
fn split_name(name: &str) -> (&str, &str) {
    let tagged = || name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    name.split_once('@').or_else(tagged).unwrap_or((name, "latest"))
}
