//! Writes one area's messages as TypeScript.

use std::collections::BTreeMap;

use ts_rs::{Config, TS, TypeVisitor};

pub(crate) struct Declarations {
    config: Config,
    types: BTreeMap<String, String>,
    requests: String,
}

impl Declarations {
    pub fn render(declare: fn(&mut Self)) -> String {
        let config = Config::new().with_large_int("number");
        let mut area = Self { config, types: BTreeMap::new(), requests: String::new() };
        declare(&mut area);
        let types: String = area.types.into_values().collect();
        format!(
            "// Generated from sandbox-image/src/messages. Do not edit.\n\n{types}export type Requests = {{\n{}}};\n",
            area.requests
        )
    }

    pub fn request<Params: TS + 'static, Reply: TS + 'static>(&mut self, method: &str) {
        self.add::<Params>();
        self.add::<Reply>();
        let (params, reply) = (Params::name(&self.config), Reply::name(&self.config));
        let reply = if reply == "null" { "void" } else { &reply };
        self.requests += &format!("  \"{method}\": {{ params: {params}; reply: {reply} }};\n");
    }

    /// Adds a type and all that it refers to.
    pub fn add<T: TS + 'static + ?Sized>(&mut self) {
        T::visit_generics(self);
        // Only a type with a declaration of its own has a path.
        if T::output_path().is_some() {
            let declaration = format!("{}export {}\n\n", T::docs().unwrap_or_default(), T::decl(&self.config));
            if self.types.insert(T::ident(&self.config), declaration).is_none() {
                T::visit_dependencies(self);
            }
        }
    }
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        self.add::<T>();
    }
}
