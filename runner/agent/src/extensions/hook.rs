//! The names of Pi's extension events.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    ProjectTrust,
    ResourcesDiscover,
    SessionStart,
    SessionInfoChanged,
    SessionBeforeSwitch,
    SessionBeforeFork,
    SessionBeforeCompact,
    SessionCompact,
    SessionCompactFailed,
    SessionShutdown,
    SessionBeforeTree,
    SessionTree,
    Context,
    ContextWithSystem,
    BeforeProviderHeaders,
    BeforeProviderRequest,
    AfterProviderResponse,
    ProviderStreamEvent,
    CacheWarmingDecision,
    BeforeAgentStart,
    AgentStart,
    AgentEnd,
    AgentBeforeSettle,
    AgentSettled,
    UiPromptStart,
    UiPromptEnd,
    TurnStart,
    TurnEnd,
    MessageStart,
    MessageUpdate,
    MessageEnd,
    ToolExecutionStart,
    ToolExecutionUpdate,
    ToolExecutionEnd,
    ModelSelect,
    ThinkingLevelSelect,
    UserBash,
    Input,
    ToolCall,
    ToolResult,
}

impl Hook {
    /// Whether a handler can change what happens, or stop it.
    pub fn can_rewrite(self) -> bool {
        use Hook::*;
        let proposals = [SessionBeforeSwitch, SessionBeforeFork, SessionBeforeCompact, SessionBeforeTree, ProjectTrust];
        let requests = [Context, ContextWithSystem, BeforeProviderHeaders, BeforeProviderRequest, CacheWarmingDecision];
        let turns = [Input, BeforeAgentStart, MessageEnd, TurnEnd, AgentBeforeSettle];
        [proposals, requests, turns].concat().contains(&self) || self.is_gate() || self == ToolResult
    }

    /// Whether the action is blocked when a handler cannot answer.
    pub(super) fn is_gate(self) -> bool {
        matches!(self, Self::ToolCall | Self::UserBash)
    }
}

impl std::fmt::Display for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
