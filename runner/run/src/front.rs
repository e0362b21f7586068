//! What a run needs of whatever faces the user.

use std::sync::Arc;

use async_trait::async_trait;
use picket_agent::extensions::ExtensionUi;
use picket_sandbox::{Engine, ImageSpec, SandboxError};
use picket_trust::paths::Paths;
use picket_trust::user::User;

#[derive(Clone)]
pub struct Front {
    pub user: Arc<dyn User>,
    pub ui: Arc<dyn ExtensionUi>,
    pub images: Arc<dyn ImageOffer>,
}

#[async_trait]
pub trait ImageOffer: Send + Sync {
    /// Offers to build the missing image, and returns whether it was built.
    async fn offer(&self, engine: &Engine, paths: &Paths, image: &ImageSpec) -> Result<bool, SandboxError>;

    /// Whether the user has seen to what kept the engine from answering, and wants another try.
    async fn retries(&self, _problem: &SandboxError) -> bool {
        false
    }
}
