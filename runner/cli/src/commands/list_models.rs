//! `pi --list-models`.

use std::process::ExitCode;

use picket_agent::inference::Inference;
use picket_models::Model;
use picket_run::Run;
use picket_trust::paths::Paths;

use super::auth::{with_extensions, without_extensions};
use crate::arguments::{Mode, RunFlags};
use crate::console::Console;
use crate::output::{self, Format};

/// Asks nothing: a project's providers are listed only if its trust is decided already.
pub async fn run(search: &str, flags: RunFlags, paths: &Paths) -> anyhow::Result<ExitCode> {
    let (own, json) = (without_extensions(paths)?, flags.mode == Mode::Json);
    own.discover_llama_models().await.err().into_iter().for_each(|failure| output::warning(failure.message));
    own.new_warnings().into_iter().for_each(output::warning);
    let run = Run::new(paths, flags.options(), Console::never_asking().front());
    run.closing_after(async { print(&with_extensions(&run).await?.unwrap_or(own), search, json) }).await?;
    Ok(ExitCode::SUCCESS)
}

/// Prints the available models whose provider, id or name holds every word of `search`.
fn print(inference: &Inference, search: &str, json: bool) -> anyhow::Result<()> {
    let mut models = inference.available();
    let none_at_all = models.is_empty();
    let words = search.to_lowercase();
    models.retain(|model| {
        let text = format!("{} {}", model.reference(), model.name).to_lowercase();
        words.split_whitespace().all(|word| text.contains(word))
    });
    models.sort_by(|a, b| (&a.provider, a.rank(), &a.id).cmp(&(&b.provider, b.rank(), &b.id)));
    Format { json }.report(&models, || match models.as_slice() {
        [] if none_at_all => output::line(inference.no_model().message),
        [] => output::line(format!("No model with a key matches `{search}`.")),
        models => {
            let header = ["provider", "model", "context", "max-out", "thinking", "images"];
            output::table(&header, models.iter().map(|model| row(model)));
        }
    })
}

fn row(model: &Model) -> [String; 6] {
    let yes = |is: bool| if is { "yes" } else { "no" }.to_owned();
    let (context, output) = (tokens(model.context_window), tokens(model.max_tokens));
    [model.provider.clone(), model.id.clone(), context, output, yes(model.reasoning), yes(model.sees_images())]
}

fn tokens(count: u64) -> String {
    let scaled = |unit: f64| (count as f64 / unit * 10.0).round() / 10.0;
    match count {
        0..1_000 => count.to_string(),
        1_000..1_000_000 => format!("{}K", scaled(1e3)),
        _ => format!("{}M", scaled(1e6)),
    }
}
