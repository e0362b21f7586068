//! Getting a sandbox: an engine that answers, and the image.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use picket_run::ImageOffer;
use picket_sandbox::{Engine, ImageSpec, SandboxError};
use picket_trust::paths::Paths;
use picket_tui::Interface;

use crate::console::{BuildClock, agrees_to_build};

pub struct Builder {
    ui: Interface,
    /// A start may look for the engine more than once.
    has_given_up: AtomicBool,
}

impl Builder {
    pub fn new(ui: &Interface) -> Self {
        Self { ui: ui.clone(), has_given_up: AtomicBool::new(false) }
    }
}

#[async_trait]
impl ImageOffer for Builder {
    async fn offer(&self, engine: &Engine, paths: &Paths, image: &ImageSpec) -> Result<bool, SandboxError> {
        let agreed = agrees_to_build(&self.ui).await;
        if agreed {
            build(&self.ui, engine, paths, image).await?;
        }
        Ok(agreed)
    }

    async fn retries(&self, problem: &SandboxError) -> bool {
        use SandboxError::{NotInstalled, NotRunning, PermissionDenied};
        let is_mendable = matches!(problem, NotInstalled | NotRunning { .. } | PermissionDenied { .. });
        if !is_mendable || self.has_given_up.load(Ordering::Relaxed) {
            return false;
        }
        let mut text = format!("{problem}.\n\nDo that in another terminal, and then try again.");
        text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        let retries = self.ui.menu("Container engine", &text, &["Try again", "Not now"]).await == Some(0);
        self.has_given_up.store(!retries, Ordering::Relaxed);
        retries
    }
}

pub(super) async fn build(
    ui: &Interface,
    engine: &Engine,
    paths: &Paths,
    image: &ImageSpec,
) -> Result<(), SandboxError> {
    let (progress, clock) = (ui.progress(BuildClock::TITLE), BuildClock::start());
    let show = |line: &str| {
        clock.title_at(line).into_iter().for_each(|title| progress.rename(title));
        progress.line(line);
    };
    engine.build_image(paths, image, &show).await.map(drop)
}
