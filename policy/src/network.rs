//! Verdicts on the network, in the order in which a proxy needs them: the connection (before any lookup), each
//! address that the name resolves to, and each request.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{
    AddressClass, Addresses, Decision, Endpoint, Grant, Host, HostPattern, NetworkRule, Policy, RequestPath, Sourced,
    Unlisted, Verdict,
};

impl Policy {
    /// Whether a zone may connect. If [`Self::inspects`] the endpoint, each request needs [`Self::request`] too.
    pub fn connection(&self, endpoint: &Endpoint) -> Verdict {
        let subject = endpoint.to_string();
        if let Some(rule) = self.denials(endpoint).find(|rule| !rule.value.is_narrow()) {
            return Verdict::by(Decision::Deny, &subject, "network.deny", rule);
        }
        self.opening(endpoint, &subject)
            .or_else(|| Some(Verdict::by(Decision::Allow, &subject, "network.allow", self.grants(endpoint).next()?)))
            .unwrap_or_else(|| self.unlisted(endpoint, &subject))
    }

    /// Whether a method or path rule bears on the endpoint, so that its requests must be read.
    pub fn inspects(&self, endpoint: &Endpoint) -> bool {
        self.denials(endpoint).any(|rule| rule.value.is_narrow())
            || (self.grants(endpoint).next().is_some() && self.opening(endpoint, "").is_none())
    }

    pub fn request(&self, endpoint: &Endpoint, method: &str, path: &RequestPath) -> Verdict {
        let subject = format!("{method} {endpoint}{}", path.as_str());
        if let Some(rule) = self.denials(endpoint).find(|rule| rule.value.denies(method, path)) {
            return Verdict::by(Decision::Deny, &subject, "network.deny", rule);
        }
        if let Some(verdict) = self.opening(endpoint, &subject) {
            return verdict;
        }
        match (self.grants(endpoint).find(|rule| rule.value.allows(method, path)), self.grants(endpoint).next()) {
            (Some(rule), _) => Verdict::by(Decision::Allow, &subject, "network.allow", rule),
            (None, Some(narrow)) => Verdict::by(Decision::Deny, &subject, "it is outside network.allow", narrow)
                .with_remedy(self.remedy(Grant::Host(HostPattern::from(endpoint).into()))),
            (None, None) => self.unlisted(endpoint, &subject),
        }
    }

    /// Whether an endpoint that is allowed or approved may be dialled at `address`.
    pub fn address(&self, endpoint: &Endpoint, address: IpAddr) -> Verdict {
        let (address, class) = (address.to_canonical(), AddressClass::of(address));
        let subject = format!("{endpoint} at the {class} address {address}");
        let literal = Endpoint { host: Host::from(address), port: endpoint.port };
        if let Some(rule) = self.denials(&literal).find(|rule| !rule.value.is_narrow()) {
            return Verdict::by(Decision::Deny, &subject, "network.deny", rule);
        }
        if endpoint.host == literal.host || (endpoint.host.is_loopback() && literal.host.is_loopback()) {
            return Verdict::unopposed(&subject, "the address itself was asked for");
        }
        if class == AddressClass::Public {
            return Verdict::unopposed(&subject, "a name may resolve to any public address");
        }
        // A range never opens a metadata service in passing.
        let single = IpNet::from(address);
        let names_it = |range: &Addresses| match class {
            AddressClass::Metadata => range.0 == single,
            _ => range.0.contains(&address),
        };
        if let Some(rule) = self.grants(endpoint).find(|rule| rule.value.addresses.iter().flatten().any(names_it)) {
            return Verdict::by(Decision::Allow, &subject, "network.allow", rule);
        }
        // The suggested rule is as narrow as the one that let the name through.
        let listed = self.grants(endpoint).next().map(|rule| rule.value.clone());
        let host = HostPattern::from(endpoint);
        let rule = listed.unwrap_or_else(|| host.clone().into());
        let grant = Grant::Host(NetworkRule { host, addresses: Some(vec![Addresses(single)]), ..rule });
        let remedy = (class != AddressClass::Metadata).then(|| self.remedy(grant));
        Verdict::refusal(subject, "an address that is not public must be in the rule's `addresses`", remedy)
    }

    /// The verdict of a rule that opens the whole endpoint.
    fn opening(&self, endpoint: &Endpoint, subject: &str) -> Option<Verdict> {
        if let Some(rule) = self.grants(endpoint).find(|rule| !rule.value.is_narrow()) {
            return Some(Verdict::by(Decision::Allow, subject, "network.allow", rule));
        }
        let port =
            self.network.forward.iter().find(|port| endpoint.host.is_loopback() && port.value == endpoint.port)?;
        Some(Verdict::by(Decision::Allow, subject, "network.forward", port))
    }

    fn unlisted(&self, endpoint: &Endpoint, subject: &str) -> Verdict {
        if endpoint.host.address().map(AddressClass::of) == Some(AddressClass::Metadata) {
            return Verdict::refusal(subject, "a cloud metadata address is never asked about", None);
        }
        let decision = match self.network.unlisted.value {
            Unlisted::Ask => Decision::Ask,
            Unlisted::Deny => Decision::Deny,
        };
        let remedy = self.remedy(Grant::Host(HostPattern::from(endpoint).into()));
        Verdict::by(decision, subject, "it is not in network.allow, and network.unlisted", &self.network.unlisted)
            .with_remedy(remedy)
    }

    fn grants(&self, endpoint: &Endpoint) -> impl Iterator<Item = &Sourced<NetworkRule>> {
        self.network.allow.iter().filter(move |rule| rule.value.host.grants_access_to(endpoint))
    }

    fn denials(&self, endpoint: &Endpoint) -> impl Iterator<Item = &Sourced<NetworkRule>> {
        self.network.deny.iter().filter(move |rule| rule.value.host.denies_access_to(endpoint))
    }
}
