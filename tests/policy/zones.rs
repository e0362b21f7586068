//! `[zones.NAME]` across the layers.

use picket_policy::{Decision, Layer, Policy, Tier, ZoneId};
use picket_trust::keyring::Keyring;
use picket_trust::paths::Paths;

use super::{endpoint, merged};
use crate::support::world::World;

const SAMPLE: &str = include_str!("../samples/policy/v1-zones.toml");

fn zone_of(policy: &Policy, tier: Tier, name: &str) -> Option<String> {
    policy.zone_of(tier, &[name.to_owned()]).map(ToString::to_string)
}

fn reach(policy: &Policy, host: &str) -> Decision {
    policy.clone().interactive().inside(ZoneId::named(Tier::User, "web", "")).connection(&endpoint(host)).decision
}

#[test]
fn the_stored_samples_open() {
    let policy = merged(&[(Layer::User, SAMPLE)]);
    assert_eq!(zone_of(&policy, Tier::User, "npm:search@1.2.3").unwrap(), "web");
    assert_eq!([reach(&policy, "api.example.com"), reach(&policy, "example.org")], [Decision::Allow, Decision::Ask]);
    assert!(policy.inside(ZoneId::USER).secrets.is_empty());

    let world = World::without_image();
    world.write_agent("picket/keyring.json", include_str!("../samples/keyring-index-zones.json"));
    let items = Keyring::new(&Paths { home: world.home.clone(), agent: world.agent.clone() }).list().unwrap();
    let items: Vec<_> = items.iter().map(|listed| listed.item.to_string()).collect();
    assert_eq!(items, ["the sign-in to the MCP server docs", "the web zone's tokens for corp"]);
}

#[test]
fn under_a_lock_a_member_can_confine_their_own_code_and_cannot_join_or_widen_the_teams_zone() {
    let user = "[zones.web]\nextensions = ['npm:mine']\nallow = ['example.org']\n\
                [zones.own]\nextensions = ['npm:other', 'npm:search']\nallow = ['example.org']";
    for lock in ["zones", "network"] {
        let policy = merged(&[(Layer::Team, &format!("lock = ['{lock}']\n{SAMPLE}")), (Layer::User, user)]);
        let zones = ["npm:search", "npm:mine", "npm:other"].map(|name| zone_of(&policy, Tier::User, name));
        assert_eq!(zones, [Some("web".to_owned()), None, Some("own".to_owned())]);
        assert_eq!(reach(&policy, "example.org"), Decision::Deny);
        assert_eq!(policy.ignored.len(), 3);
    }
    let policy = merged(&[(Layer::Team, "lock = ['network']"), (Layer::User, SAMPLE)]);
    assert_eq!(zone_of(&policy, Tier::User, "npm:search").unwrap(), "web");
}

#[test]
fn a_member_neither_moves_nor_starves_the_teams_code() {
    let user = "[zones.gates]\nextensions = ['*']\nworkspace = 'none'";
    assert_eq!(zone_of(&merged(&[(Layer::User, user)]), Tier::Team, "npm:gate"), None);
    let policy = merged(&[(Layer::Team, "zones.gates.extensions = ['npm:gate']"), (Layer::User, user)]);
    assert!(policy.sets_apart(ZoneId::named(Tier::Team, "gates", "")).is_none());
}
