//! The order of decision, through the library, with a scripted user.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;
use picket_policy::Level::{self, Denied, Restricted, Trusted};
use picket_trust::project::{Decision, Fallback, HandlerAnswer, Reason, Request};
use picket_trust::user::{Notice, Question, User};

use super::{read, read_under, trust};
use crate::support::world::{PATIENCE, World, assert_contains};

/// One decision's surroundings. `choice` is the label that the user picks; without one, nobody is there.
#[derive(Default)]
struct Scene {
    flag: Option<Level>,
    fallback: Fallback,
    handler: Option<HandlerAnswer>,
    policy: &'static str,
    choice: Option<&'static str>,
    previous: Option<Decision>,
    handler_ran: AtomicBool,
    asked: Mutex<Vec<Question>>,
    told: Mutex<String>,
}

#[async_trait]
impl User for Scene {
    fn is_present(&self) -> bool {
        self.choice.is_some()
    }

    async fn choose(&self, question: Question) -> Option<usize> {
        let index = question.choices.iter().position(|label| Some(label.as_str()) == self.choice);
        self.asked.lock().push(question);
        index
    }

    fn tell(&self, notice: Notice) {
        self.told.lock().push_str(&notice.text);
    }
}

impl Scene {
    async fn decide(&self, world: &World) -> Decision {
        let handler = async {
            self.handler_ran.store(true, Ordering::Relaxed);
            self.handler
        };
        let request = Request {
            path: &world.project,
            project: read_under(world, self.policy),
            flag: self.flag,
            fallback: self.fallback,
            handler: handler.boxed(),
            previous: self.previous.as_ref(),
            user: self,
        };
        let decision = trust(world).decide(request).await.unwrap();
        assert_eq!(
            decision.resources().is_some(),
            decision.level() > Denied && decision.reason() != Reason::NothingGated
        );
        decision
    }

    async fn gives(&self, world: &World) -> (Level, Reason) {
        let decision = self.decide(world).await;
        (decision.level(), decision.reason())
    }
}

const YES: Option<HandlerAnswer> = Some(HandlerAnswer { trusted: true, remember: false });
const NO: Option<HandlerAnswer> = Some(HandlerAnswer { trusted: false, remember: false });

fn world() -> World {
    let world = World::without_image();
    world.write(".pi/extensions/a.ts", "first\n");
    world
}

/// A scene in which everything after a stored denial says yes.
fn eager() -> Scene {
    Scene { handler: YES, fallback: Fallback::Always, ..Scene::default() }
}

fn answering(choice: &'static str) -> Scene {
    Scene { choice: Some(choice), ..Scene::default() }
}

#[tokio::test]
async fn the_first_answer_wins() {
    let world = world();
    let nobody = Scene::default();
    assert_eq!(nobody.gives(&world).await, (Denied, Reason::Undecided));
    assert_contains(&nobody.told.lock(), "Skipped this project's resources (.pi/extensions)");
    assert_eq!(answering("Trusted, this time").gives(&world).await, (Trusted, Reason::Prompt));
    assert_eq!(answering("dismissed").gives(&world).await, (Denied, Reason::Undecided));

    let never = || Scene { fallback: Fallback::Never, ..answering("Trusted, this time") };
    assert_eq!(never().gives(&world).await, (Denied, Reason::Default));
    assert_eq!(Scene { handler: None, ..eager() }.gives(&world).await, (Trusted, Reason::Default));

    trust(&world).remember(&read(&world), Restricted).unwrap();
    assert_eq!(never().gives(&world).await, (Restricted, Reason::StoredGrant));
    assert_eq!(Scene { handler: NO, ..eager() }.gives(&world).await, (Denied, Reason::Handler));

    world.write(".pi/extensions/a.ts", "second\n");
    let lapsed = eager();
    assert_eq!(lapsed.gives(&world).await, (Denied, Reason::Lapsed));
    assert!(!lapsed.handler_ran.into_inner());

    trust(&world).deny(&world.root).unwrap();
    let denied = Scene { choice: Some("Trusted, this time"), ..eager() };
    assert_eq!(denied.gives(&world).await, (Denied, Reason::StoredDenial));
    assert!(!denied.handler_ran.into_inner());

    for level in [Denied, Restricted, Trusted] {
        assert_eq!(Scene { flag: Some(level), ..eager() }.gives(&world).await, (level, Reason::Flag));
    }
}

#[tokio::test]
async fn policy_caps_every_answer() {
    let world = world();
    let policy = "trust.max = 'restricted'";
    assert_eq!(Scene { policy, flag: Some(Trusted), ..Scene::default() }.decide(&world).await.level(), Restricted);
    assert_eq!(Scene { policy, ..eager() }.decide(&world).await.level(), Restricted);
    let prompt = Scene { policy, ..answering("Trusted, this time") };
    assert_eq!(prompt.decide(&world).await.level(), Denied, "the prompt must not offer more than the cap");

    trust(&world).remember(&read(&world), Trusted).unwrap();
    let capped = Scene { policy, ..Scene::default() }.decide(&world).await;
    assert_eq!((capped.level(), capped.grants_requests()), (Restricted, false));
    assert_eq!(Scene { policy: "trust.max = 'denied'", ..eager() }.decide(&world).await.level(), Denied);
}

#[tokio::test]
async fn the_prompt_shows_the_listing_then_the_diff_and_only_a_stored_answer_grants_requests() {
    let world = world();
    world.write(".pi/policy.toml", "version = 1\nnetwork.allow = ['api.example.com']\n");
    assert!(!Scene { flag: Some(Trusted), ..Scene::default() }.decide(&world).await.grants_requests());
    assert!(!eager().decide(&world).await.grants_requests());
    assert!(!answering("Trusted, this time").decide(&world).await.grants_requests());

    let first = answering("Trusted, and remember");
    assert!(first.decide(&world).await.grants_requests());
    let question = first.asked.lock().remove(0);
    assert_contains(&question.detail, ".pi/extensions/a.ts (6 bytes)");
    assert_contains(&question.detail, "api.example.com");
    assert_contains(&question.choices[question.safe_choice], "Denied");

    world.write(".pi/extensions/a.ts", "second\n");
    let second = answering("Denied, and remember");
    assert_eq!(second.gives(&world).await, (Denied, Reason::Prompt));
    assert_contains(&second.asked.lock()[0].detail, "-first\n+second");
    assert_eq!(eager().gives(&world).await, (Denied, Reason::StoredDenial));
}

#[tokio::test]
async fn a_handlers_remember_is_stored_only_when_the_user_confirms() {
    let world = world();
    let handler = Some(HandlerAnswer { trusted: true, remember: true });
    for (choice, stored) in [(None, None), (Some("No, this time only"), None), (Some("Yes, remember"), Some(Trusted))] {
        assert_eq!(Scene { handler, choice, ..Scene::default() }.gives(&world).await, (Trusted, Reason::Handler));
        assert_eq!(trust(&world).status(&read(&world)).unwrap().level, stored);
    }
}

#[tokio::test]
async fn a_damaged_store_is_reported_and_nothing_but_the_user_says_yes() {
    let world = world();
    trust(&world).remember(&read(&world), Trusted).unwrap();
    let store = world.agent.join("picket/trust/store.json");
    let torn = world.read(&store)[..60].to_owned();
    world.write(&store, &torn);

    let scene = eager();
    assert_eq!(scene.decide(&world).await.level(), Denied);
    assert_contains(&scene.told.lock(), "store.json is damaged");
    let asked = answering("Trusted, and remember");
    assert!(!asked.decide(&world).await.grants_requests());
    assert_contains(&asked.told.lock(), "holds for this run only");
    assert_eq!(world.read(&store), torn);
}

#[tokio::test]
async fn a_reload_asks_again_only_for_changed_content() {
    let world = World::without_image();
    let empty = Scene::default().decide(&world).await;
    assert_eq!(empty.reason(), Reason::NothingGated);

    world.write(".pi/extensions/a.ts", "written by the agent");
    let once = Scene { previous: Some(empty), ..answering("Restricted, this time") }.decide(&world).await;
    assert_eq!(once.level(), Restricted);
    let reload = Scene { previous: Some(once), ..Scene::default() };
    assert_eq!(reload.decide(&world).await.level(), Restricted);
    world.write(".pi/extensions/a.ts", "written again");
    assert_eq!(reload.decide(&world).await.level(), Denied);
}

#[tokio::test]
async fn a_run_learns_of_a_revocation_a_denial_and_a_lower_level_and_its_flag_is_spent() {
    let world = world();
    let (trust, project) = (trust(&world), read(&world));
    let ends = async |decision: &Decision| tokio::time::timeout(PATIENCE, trust.withdrawal(decision)).await.unwrap();

    trust.remember(&project, Trusted).unwrap();
    let stored = Scene::default().decide(&world).await;
    trust.deny(&world.home).unwrap();
    trust.remember(&project, Trusted).unwrap();
    assert_eq!(trust.withdrawal(&stored).now_or_never(), None, "other changes to the store take nothing away");
    trust.remember(&project, Restricted).unwrap();
    assert_contains(&ends(&stored).await, "now restricted");

    trust.revoke(&world.project).unwrap();
    let approve = |previous| Scene { flag: Some(Trusted), previous, ..Scene::default() };
    let flagged = approve(None).decide(&world).await;
    assert_eq!(trust.withdrawal(&flagged).now_or_never(), None, "an earlier revocation does not stop a later run");
    trust.revoke(&world.project).unwrap();
    assert_contains(&ends(&flagged).await, "revoked");
    let reloaded = approve(Some(flagged)).decide(&world).await;
    assert_eq!(reloaded.level(), Denied);
    assert_eq!(approve(Some(reloaded)).decide(&world).await.level(), Denied);

    let flagged = approve(None).decide(&world).await;
    trust.deny(&world.root).unwrap();
    assert_contains(&ends(&flagged).await, "denied");
}
