//! The way into a cluster: a context of the user's kubeconfig, or the service account of the pod that `pi` runs in.

use std::collections::HashMap;
use std::error::Error;

use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use picket_trust::paths::Paths;

use crate::docker::{is_loopback, variable};
use crate::engine::programs;

type Cause = Box<dyn Error + Send + Sync>;

/// `place` is `CONTEXT/NAMESPACE`, and either may be empty. Gives the namespace too.
pub(super) async fn client(paths: &Paths, place: &str) -> Result<(Client, String), Cause> {
    // A context's name may hold a slash, as Amazon's do.
    let (context, namespace) = place.rsplit_once('/').unwrap_or((place, ""));
    let context = Some(context.to_owned()).filter(|name| !name.is_empty());
    let is_in_pod = variable("KUBERNETES_SERVICE_HOST").is_some();
    let mut config = match Kubeconfig::read() {
        Err(_) if is_in_pod && context.is_none() => Config::incluster()?,
        read => Config::from_custom_kubeconfig(read?, &KubeConfigOptions { context, ..Default::default() }).await?,
    };
    let url = &config.cluster_url;
    let is_private = url.scheme_str() == Some("https") && !config.accept_invalid_certs;
    if !is_private && !url.host().is_some_and(is_loopback) {
        return Err("the server would be reached in plain text or unverified, which is allowed only on loopback".into());
    }
    confine_login(&mut config, paths)?;
    let namespace = if namespace.is_empty() { config.default_namespace.clone() } else { namespace.to_owned() };
    if !namespace.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-') {
        return Err(format!("{namespace:?} cannot name a namespace").into());
    }
    // It fails only when a provider is installed already.
    #[expect(deprecated, reason = "ring is the provider that the rest of the program has")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // An attached zone may be silent for hours.
    config.read_timeout = None;
    Ok((tokio::task::spawn_blocking(|| Client::try_from(config)).await??, namespace))
}

/// A login plugin such as `python -m …` or `npx …` would run the project's code if it started in the workspace.
fn confine_login(config: &mut Config, paths: &Paths) -> Result<(), Cause> {
    if config.auth_info.auth_provider.as_ref().is_some_and(|provider| provider.config.contains_key("cmd-path")) {
        return Err(
            "its user has an `auth-provider` command, which Kubernetes has retired. Use an `exec` plugin".into()
        );
    }
    if let Some(plugin) = &mut config.auth_info.exec {
        let program = plugin.command.replace("/bin/sh".to_owned());
        let start = ["-c", r#"cd / && exec "$@""#, "sh"].map(str::to_owned);
        plugin.args = Some(start.into_iter().chain(program).chain(plugin.args.take().into_iter().flatten()).collect());
        let path = [("name", "PATH".to_owned()), ("value", programs(paths).to_string_lossy().into_owned())];
        plugin.env.get_or_insert_default().insert(0, HashMap::from(path.map(|(key, text)| (key.to_owned(), text))));
        // The terminal is the interface's.
        plugin.interactive_mode = Some(ExecInteractiveMode::Never);
    }
    Ok(())
}
