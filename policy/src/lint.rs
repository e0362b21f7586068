//! Rules that are valid and can match nothing. Whoever wrote one believes in a protection that is not there.

use crate::{AllowList, NamePattern, OF_PROJECT, Policy, Source, Sourced, ZoneName};

impl Policy {
    /// One warning for each such rule. `built_in` has the names of the built-in tools.
    pub fn dead_rules(&self, built_in: &[&str]) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut note = |key: &str, pattern: &NamePattern, source: &Source, why: Option<String>| {
            warnings.extend(why.map(|why| format!("{key} = {pattern} ({source}) {why}")));
        };
        let tools = &self.tools;
        for (key, rules) in
            [("tools.ask", &tools.ask), ("tools.deny", &tools.deny), ("tools.approved", &tools.approved)]
        {
            rules.iter().for_each(|rule| note(key, &rule.value, &rule.source, no_tool(&rule.value, built_in)));
        }
        for (pattern, source) in patterns(&self.models) {
            note("models.allow", pattern, source, no_model(&pattern.to_string()));
        }
        for (pattern, source) in patterns(&self.extensions) {
            note("extensions.allow", pattern, source, no_extension(&pattern.to_string()));
        }
        for member in self.members.iter().filter(|member| !member.zone.as_str().starts_with(OF_PROJECT)) {
            let (key, Sourced { value, source }) = (format!("zones.{}.extensions", member.zone), &member.pattern);
            note(&key, value, source, no_extension(&value.to_string()));
        }
        let exists = |zone: &ZoneName| {
            zone.is_reserved()
                || self.zones.contains_key(zone)
                || ["mcp-", OF_PROJECT].iter().any(|it| zone.0.starts_with(it))
        };
        for (name, Sourced { value, source }) in &self.secrets {
            let unknown = value.zones.iter().filter(|zone| !exists(zone));
            warnings.extend(unknown.map(|zone| {
                format!("secrets.{name}.zones = {zone} ({source}) names no zone: write tools, project, user, team, or a [zones] name")
            }));
        }
        warnings
    }
}

fn patterns(list: &AllowList) -> impl Iterator<Item = (&NamePattern, &Source)> {
    list.any_of.iter().chain(&list.each_of).flat_map(|list| list.value.iter().map(|pattern| (pattern, &list.source)))
}

fn no_tool(pattern: &NamePattern, built_in: &[&str]) -> Option<String> {
    let text = pattern.to_string();
    let matches_one = |pattern: &NamePattern| built_in.iter().any(|name| pattern.matches(name));
    if matches_one(pattern) {
        return None;
    }
    if text.contains(|letter: char| letter.is_whitespace() || "()".contains(letter)) {
        return Some(
            "can match nothing: a rule names a tool, and not its input. A gate can judge the input".to_owned(),
        );
    }
    let lower: NamePattern = text.to_lowercase().parse().ok()?;
    matches_one(&lower).then(|| format!("matches no built-in tool, since case counts. Did you mean `{lower}`?"))
}

fn no_model(text: &str) -> Option<String> {
    (!text.contains(['/', '*', '?', '['])).then(|| format!("can match nothing: write provider/model, or `{text}/*`"))
}

fn no_extension(text: &str) -> Option<String> {
    let could_match = text.starts_with(['/', '*', '?', '[', '{']) || text.contains(':');
    (!could_match).then(|| "can match nothing: name a source such as npm:NAME, or a whole path".to_owned())
}
