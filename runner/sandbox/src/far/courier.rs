//! The container that stands in for the host on the engine. It runs no code but Picket's.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use picket_image::link::{Closed, Link};
use picket_image::messages::courier::Renew;
use picket_image::{embedded, layout};
use tokio_util::task::AbortOnDropHandle;

use super::store::Store;
use crate::blueprint::{Abroad, Bind, Blueprint};
use crate::driver::{Volume, Whereabouts};
use crate::tenure::Tenure;
use crate::{Access, SandboxError};

const PACE: Duration = Duration::from_secs(5);
/// With no answer for this long, the connection counts as lost.
const PATIENCE: Duration = Duration::from_secs(40);
/// What the courier's own modules import of the guest.
const SHARED: [&str; 4] = ["frames.ts", "link.ts", "pipes.ts", "stream.ts"];

pub(super) struct Courier {
    pub name: String,
    pub link: Link,
    pub volume: Volume,
    pub whereabouts: Option<Whereabouts>,
    /// From the volume's root.
    pub lease: PathBuf,
    _renewing: AbortOnDropHandle<()>,
}

impl Courier {
    pub async fn start(tenure: &Tenure, store: &Store, lease: PathBuf) -> Result<Self, SandboxError> {
        let volume = tenure.engine.driver().volume(&store.name, &store.owner).await?;
        let mut blueprint = Blueprint::bare(&tenure.record, "courier", &tenure.terms, vec!["/bin/sh".to_owned()]);
        blueprint.binds.push(Bind { target: layout::STORE.into(), source: PathBuf::new(), access: Access::Write });
        store.send_abroad(
            &mut blueprint,
            Abroad { volume: &volume, courier: None },
            &Path::new(layout::STORE).join(&lease),
        );
        let started = tenure.start(&blueprint, async |mut attached| {
            attached.prove_cut_off(&script(&lease)).await?;
            if attached.hear("\n").await? != embedded::recipe().digest {
                return Err(SandboxError::ImageOutdated { name: tenure.terms.image.name.clone() });
            }
            Ok((attached.whereabouts, Link::new(attached.output, attached.input)))
        });
        let ((whereabouts, link), name) = (started.await?, blueprint.name);
        let _renewing = AbortOnDropHandle::new(tokio::spawn(renew(link.clone())));
        Ok(Self { name, link, volume, whereabouts, lease, _renewing })
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.link.close(Closed::Stopped { reason: "the run is over".to_owned() });
    }
}

/// The image has no guest, so the courier's program comes on its input. The shell reads the whole block before it runs
/// any of it, and the host sends no more until it has heard the recipe.
fn script(lease: &Path) -> String {
    let mut script = "{ mkdir /tmp/courier && cd /tmp".to_owned();
    for (name, bytes) in embedded::guest().files {
        if name.starts_with("courier/") || SHARED.contains(&name.as_ref()) {
            let quoted = String::from_utf8_lossy(&bytes).replace('\'', r"'\''");
            let _ = write!(script, " && printf %s '{quoted}' > {name}");
        }
    }
    let _ = writeln!(
        script,
        " && cat /opt/picket/recipe && cd {} && DENO_DIR=/tmp/deno DENO_NO_UPDATE_CHECK=1 exec /opt/picket/bin/deno run \
         --allow-all --no-config --no-lock --no-remote --quiet /tmp/courier/main.ts {} {} 3<&0 4>&1 </dev/null >&2; exit; }}",
        layout::STORE,
        lease.display(),
        layout::COURIER_PORT,
    );
    script
}

async fn renew(link: Link) {
    while let Ok(Ok(())) = tokio::time::timeout(PATIENCE, link.call(Renew {})).await {
        tokio::time::sleep(PACE).await;
    }
    link.close(Closed::Ended { cause: "the engine has stopped answering".to_owned() });
}
