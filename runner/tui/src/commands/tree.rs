//! `/tree`: every branch of the session, to go back to any point of it.

use picket_agent::settings::TreeFilter;
use picket_agent::{Agent, TreeOptions};

use super::Outcome;
use crate::interface::Interface;
use crate::keys::Action;
use crate::list::Row;
use crate::outline::rows;

const FILTERS: [(TreeFilter, &str); 5] = [
    (TreeFilter::Default, "Tree"),
    (TreeFilter::NoTools, "Tree, without tools"),
    (TreeFilter::UserOnly, "Tree, your messages"),
    (TreeFilter::LabeledOnly, "Tree, labelled entries"),
    (TreeFilter::All, "Tree, every entry"),
];

pub(super) async fn browse(ui: &Interface, agent: &Agent) -> Outcome {
    if rows(&agent.session(), TreeFilter::Default).is_empty() {
        return Err("this session has no messages yet".into());
    }
    let mut filter = FILTERS.iter().position(|(filter, _)| *filter == agent.settings().tree_filter_mode).unwrap_or(0);
    loop {
        let entries = rows(&agent.session(), FILTERS[filter].0);
        let selected = entries.iter().rposition(|(.., is_current)| *is_current).unwrap_or(0);
        let mut shown: Vec<_> = entries.iter().map(|(_, row, _)| row.clone()).collect();
        shown.extend(shown.is_empty().then(|| Row::new("There is none", "")));
        let extra = [(Action::CycleTreeFilter, "filter"), (Action::EditLabel, "label")];
        let Some((index, action)) = ui.pick_with(FILTERS[filter].1, shown, selected, &extra).await else {
            return Ok(());
        };
        match (entries.get(index), action) {
            (Some((id, ..)), None) => return go_to(id, ui, agent).await,
            (Some((id, ..)), Some(Action::EditLabel)) => {
                let before = agent.session().label(id).unwrap_or_default().to_owned();
                if let Some(label) = ui.ask_text("Label", "", &before).await {
                    agent.transcript().set_label(id, Some(label.trim()).filter(|label| !label.is_empty()))?;
                }
            }
            _ => filter = (filter + 1) % FILTERS.len(),
        }
    }
}

async fn go_to(id: &str, ui: &Interface, agent: &Agent) -> Outcome {
    let mut options = TreeOptions::default();
    if agent.session().leaf_id() != Some(id) && !agent.settings().branch_summary.skip_prompt {
        let choices = ["Just go there", "Take a summary of this branch along", "Take a summary, with my instructions"];
        let Some(choice) = ui.menu("Leave this branch", "", &choices).await else { return Ok(()) };
        options.summarize = choice > 0;
        if choice == 2 {
            let Some(instructions) = ui.ask_text("What should the summary keep?", "", "").await else { return Ok(()) };
            options.custom_instructions = Some(instructions);
        }
    }
    agent.activity().abort().await;
    ui.post(|app| app.activity.set_phase(Some("Changing the branch".to_owned())));
    let navigated = agent.navigate_tree(id, options).await;
    ui.post(|app| app.activity.set_phase(None));
    ui.offer_text(navigated?.editor_text);
    Ok(())
}
