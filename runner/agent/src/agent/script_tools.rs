//! The `codemode` setting: which tools the model reaches through scripts alone, and what the prompt says of them.

use crate::resources::CODEMODE;
use crate::settings::{Codemode, CodemodeMode};
use crate::tools::{Exposure, ToolSpec};

const WITHHELD: &str = "These tools are called from codemode scripts alone, as `await tools.NAME(args)`:";
const FURTHER: &str = "Scripts can also call these:";
const CHARACTERS_OF_A_TOKEN: usize = 4;

pub(super) struct ScriptTools<'a> {
    pub setting: Codemode,
    pub active: &'a [String],
}

impl ScriptTools<'_> {
    /// Whether an active tool is not declared to the model.
    pub fn withholds(&self, tool: &ToolSpec) -> bool {
        self.setting.mode == CodemodeMode::Only
            && tool.exposure == Exposure::Direct
            && self.is_active(CODEMODE)
            && self.is_active(&tool.name)
    }

    /// The prompt's `codemode` section. It may be empty.
    pub fn section(&self, tools: &[&ToolSpec]) -> String {
        let withheld: String = tools.iter().filter(|tool| self.withholds(tool)).map(|tool| declared(tool)).collect();
        let is_undeclared = |tool: &&&ToolSpec| {
            matches!(tool.exposure, Exposure::Codemode | Exposure::Deferred) && !self.is_active(&tool.name)
        };
        let budget = self.setting.inline_budget.saturating_mul(CHARACTERS_OF_A_TOKEN);
        let mut left = if self.is_active(CODEMODE) { budget } else { 0 };
        let fits = |text: &String| left.checked_sub(text.len()).map(|rest| left = rest).is_some();
        let further: String = tools.iter().filter(is_undeclared).map(|tool| declared(tool)).filter(fits).collect();
        let parts = [(WITHHELD, withheld), (FURTHER, further)].into_iter().filter(|(_, list)| !list.is_empty());
        parts.map(|(lead, list)| format!("{lead}{list}")).collect::<Vec<_>>().join("\n\n")
    }

    /// Whether a transcript with this section declares fewer tools than were active.
    pub fn were_withheld(section: &str) -> bool {
        section.contains(WITHHELD)
    }

    fn is_active(&self, name: &str) -> bool {
        self.active.iter().any(|active| active == name)
    }
}

fn declared(tool: &ToolSpec) -> String {
    format!("\n- {}: {}\n  args: {}", tool.name, tool.description.trim(), tool.parameters)
}
