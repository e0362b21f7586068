//! One folder of a run. Its parts last as long as it does, and a change of plan reaches whoever holds them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use picket_agent::Parts;
use picket_agent::admission::Admission;
use picket_agent::extensions::{self, Extensions};
use picket_agent::inference::{self, Inference};
use picket_agent::tools::{MutationQueue, Toolbox};
use picket_image::messages::census::Census;
use picket_mcp::Servers;
use picket_policy::{Level, Policy, ZoneId};
use picket_sandbox::Sandbox;
use picket_sandbox::egress::Egress;
use picket_trust::live::Live;
use picket_trust::view::View;
use tokio_util::task::AbortOnDropHandle;

use crate::error::Result;
use crate::gates::KnownGates;
use crate::here::Here;
use crate::plan::{Grants, Plan};
use crate::run::Setting;
use crate::zones::{Guarded, ToolsSlot};

pub struct Site {
    pub parts: Parts,
    pub(crate) purpose: Purpose,
    pub(crate) here: Arc<Here>,
    pub(crate) policy: Live<Policy>,
    pub(crate) team_models: Live<Option<PathBuf>>,
    pub(crate) egress: Egress,
    pub(crate) tools: Arc<ToolsSlot>,
    pub(crate) gates: Mutex<KnownGates>,
    /// Held for the whole of a change.
    pub(crate) applied: tokio::sync::Mutex<Applied>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Agent,
    /// Only what extensions register is wanted.
    Listing,
    Shell,
    /// Only the MCP servers are wanted.
    Servers,
    Probe,
    /// A package that is not installed is looked at.
    Review,
}

impl Purpose {
    /// Whether nothing is to be kept of the run.
    pub fn is_trial(self) -> bool {
        matches!(self, Self::Probe | Self::Review)
    }
}

#[derive(Default)]
pub(crate) struct Applied {
    pub zones: BTreeMap<ZoneId, Slot>,
    /// Each project folder whose unapproved policy is kept while zones run, with the text.
    pub kept: Vec<(PathBuf, String)>,
    pub has_changed_before: bool,
    pub is_closed: bool,
    pub port_offers: Option<AbortOnDropHandle<Option<()>>>,
}

pub(crate) struct Slot {
    pub grants: Grants,
    pub zone: Arc<Guarded>,
    /// The reading whose code it has loaded.
    pub reading: Option<u64>,
}

impl Site {
    /// Starts nothing.
    pub(crate) fn new(setting: &Setting, plan: &Arc<Plan>, purpose: Purpose, gates: KnownGates) -> Result<Self> {
        let Setting { paths, audit, approvals, front, .. } = setting;
        let (cwd, root) = (plan.cwd(), plan.view().root().root());
        let (policy, team_models) = (Live::new(plan.policy().clone()), Live::new(team_models(plan)));
        let egress = Egress::new(paths, root, policy.clone(), audit, approvals);
        let inference = Inference::load(inference::Setup {
            paths: paths.clone(),
            workspace: root.to_owned(),
            project: cwd.to_owned(),
            team_models: team_models.clone(),
            policy: policy.clone(),
            audit: audit.clone(),
            network: Some(Arc::new(egress.clone())),
            ledger: setting.ledger.clone(),
        })?;
        let (queue, tools) = (MutationQueue::default(), Arc::<ToolsSlot>::default());
        let mcp = Servers::new(front.user.clone(), (!setting.options.ephemeral).then(|| paths.agent.join("mcp.log")));
        let extensions = Extensions::new(extensions::Setup {
            cwd: cwd.to_owned(),
            workspace: root.to_owned(),
            audit: audit.clone(),
            user: front.user.clone(),
            ui: front.ui.clone(),
            inference: inference.clone(),
            mcp: mcp.clone(),
            network: Arc::new(egress.clone()),
            queue: queue.clone(),
        });
        let settings = plan.settings.without_project()?;
        let here = Arc::new(Here::new(setting, plan));
        let parts = Parts {
            cwd: cwd.to_owned(),
            trust: Live::new(Level::Denied),
            resources: Live::default(),
            toolbox: Toolbox::new(tools.clone(), here.clone(), cwd, settings.clone(), queue),
            admission: Admission::new(policy.clone(), settings.clone(), approvals.clone(), audit.clone()),
            approvals: approvals.clone(),
            audit: audit.clone(),
            user: front.user.clone(),
            settings,
            extensions,
            mcp,
            inference,
        };
        let (gates, applied) = (Mutex::new(gates), Default::default());
        Ok(Self { parts, purpose, here, policy, team_models, egress, tools, gates, applied })
    }

    pub fn plan(&self) -> Arc<Plan> {
        self.here.plan.get()
    }

    /// `None` while it could not be opened.
    pub fn sandbox(&self) -> Option<Sandbox> {
        Some(self.here.ground()?.warden.sandbox.clone())
    }

    pub fn stage(&self) -> Option<String> {
        self.here.ground()?.stage.clone()
    }

    /// See [`crate::Place::live_view`].
    pub fn live_view(&self) -> Result<View> {
        let plan = self.plan();
        plan.inputs.place.live_view(plan.policy())
    }

    /// What the zone says that it runs.
    pub async fn census(&self, zone: ZoneId) -> Census {
        let Some(ground) = self.here.ground() else { return Census::default() };
        ground.warden.census_of(zone).await.unwrap_or_default()
    }
}

pub(crate) fn team_models(plan: &Plan) -> Option<PathBuf> {
    plan.inputs.place.team().map(|team| team.join("models.json"))
}
