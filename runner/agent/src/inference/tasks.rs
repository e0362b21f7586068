//! Decision and image models, for extensions and for scripts. A task is checked, logged and counted like any other call.

use std::sync::Arc;

use picket_image::messages::models::TaskJob;
use picket_models::registry::Provider;
use picket_models::wire::tasks::{PATIENCE, Product, Task, kind_of};
use picket_models::{Failure, FailureKind, Model, now_ms};
use picket_policy::ZoneId;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::state::State;
use super::{Charge, Inference, KeySource};

impl Inference {
    /// Every model of the providers that are set up, each with whether it can be called.
    pub(crate) fn models_for_scripts(&self) -> Vec<(Value, bool)> {
        let state = self.state();
        let listed = state.providers.iter().flat_map(|provider| self.listed(&state, provider, Provider::all_models));
        // A gateway's address may hold a token, and a script names a model by its id alone.
        let without_address = |(mut model, is_available): (Value, bool)| {
            model["baseUrl"] = "".into();
            (model, is_available)
        };
        listed.map(without_address).collect()
    }

    pub(super) fn listed(
        &self,
        state: &State,
        provider: &Provider,
        which: fn(&Provider) -> &[Arc<Model>],
    ) -> Vec<(Value, bool)> {
        let models = if state.is_intended(&provider.id) { which(provider) } else { &[] };
        let is_available =
            |model: &Model| state.key_source(model).is_some() && self.allow(&model.provider, &model.id).is_ok();
        models.iter().map(|model| (json!(model), is_available(model))).collect()
    }

    /// Pi's result of `classify` or `generateImages`. As in Pi, a failure is a result too. Only the model's name comes
    /// from the zone: its address is the host's knowledge.
    pub(crate) async fn perform(
        &self,
        zone: ZoneId,
        provider: &str,
        id: &str,
        task: Value,
        cancel: &CancellationToken,
    ) -> Value {
        let (state, mut product, mut api) = (self.state(), Product::default(), String::new());
        let outcome = async {
            let parsed =
                Task::deserialize(&task).map_err(|error| Failure::fatal(format!("The task is not valid: {error}")));
            let found = parsed.and_then(|parsed| {
                let mut models = state.provider(provider).into_iter().flat_map(|it| it.task_models());
                let model = models.find(|model| model.id == id && model.kind() == parsed.kind());
                let unknown = || Failure::fatal(format!("There is no model {provider}/{id} of that type"));
                Ok((model.ok_or_else(unknown)?.clone(), parsed))
            });
            let ((model, parsed), _permit) = self.admit(zone, provider, id, found)?;
            api.clone_from(&model.api);
            self.check(&model)?;
            let mut tab = self.open_tab(&state, &model, Charge::Turn)?;
            let work = self.carry_out(&state, model.clone(), (&task, &parsed), &mut product);
            let outcome = cancel.run_until_cancelled(work).await;
            if let Some(usage) = &mut product.usage {
                tab.note(usage);
                self.count(zone, model, Some(usage.clone()));
                usage.mark_counted();
            }
            outcome.unwrap_or_else(|| Err(Failure::new(FailureKind::Aborted, "The request was aborted")))
        };
        let outcome = outcome.await;

        let mut result =
            json!({"api": api, "provider": provider, "model": id, "stopReason": "stop", "timestamp": now_ms()});
        if task["type"] == "image" {
            result["output"] = json!([]);
        } else {
            result["answers"] = json!({});
        }
        if let (Value::Object(fields), Value::Object(own)) = (&mut result, json!(product)) {
            fields.extend(own);
        }
        if let Err(failure) = outcome {
            result["stopReason"] = if failure.kind == FailureKind::Aborted { "aborted" } else { "error" }.into();
            result["errorMessage"] = failure.message.into();
        }
        result
    }

    async fn carry_out(
        &self,
        state: &State,
        mut model: Arc<Model>,
        (written, task): (&Value, &Task),
        product: &mut Product,
    ) -> Result<(), Failure> {
        // A key of the host's can be used only by the host's own code for the API.
        let needs_key = state.key_source(&model).is_none_or(KeySource::is_in_zone);
        let is_for_zone = needs_key || kind_of(&model.api).is_none();
        let Some(registration) = state.registration(&model.provider).filter(|it| is_for_zone && it.implements(&model))
        else {
            let endpoint = self.endpoint(state, &mut model).await?;
            self.log_use(&model, model.origin())?;
            return task.perform(&model, &endpoint, product).await;
        };
        self.log_use(&model, Some(format!("the {} zone", registration.peer.zone)))?;
        let call = registration.peer.link.call(TaskJob { model: json!(model), task: written.clone(), needs_key });
        let broken = |cause: &dyn std::fmt::Display| {
            Failure::fatal(format!("The extension for {} failed: {cause}", model.provider))
        };
        let result = timeout(PATIENCE, call).await.map_err(|_| Failure::stalled(&model, PATIENCE))?;
        let result = result.map_err(|error| broken(&error))?;
        *product = Product::deserialize(&result).map_err(|error| broken(&error))?;
        match result["stopReason"].as_str() {
            Some("error" | "aborted") => Err(broken(&result["errorMessage"].as_str().unwrap_or("it gave no reason"))),
            _ => Ok(()),
        }
    }
}
