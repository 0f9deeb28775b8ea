//! Answers, for any table, whether it is captured, where it goes and how its rows are made.

pub mod capabilities;
mod cascades;
mod review;
mod targets;
mod transforms;

use std::sync::Arc;

use tailrace_core::{
    ddl::Aside,
    fault::{Fault, Reason, Result},
    sink::SinkInfo,
    source::SourceInfo,
    table::TableName,
    target::Target,
};
use tailrace_crds::{
    selection::{Patterns, Routes},
    spec::{CdcJobSpec, Policy},
};
use tailrace_transform::{Keyring, Mapping, Recipe};

use self::capabilities::Capabilities;
use crate::state::{masks::Masks, settings::Settings};

/// A job's settings, compiled for its source and its sink.
#[derive(Clone)]
pub struct Scope {
    pub settings: Settings,
    pub source: SourceInfo,
    pub sink: Capabilities,
    /// Those of the state that it goes with.
    pub masks: Arc<Masks>,
    patterns: Patterns,
    routes: Routes,
    /// One for each of the spec's transforms.
    recipes: Vec<(Patterns, Arc<Recipe>)>,
    keyring: Keyring,
}

/// A table as the sink sees it, and how its rows are made unless they are the source's own.
#[derive(Clone)]
pub struct Destination {
    pub target: Arc<Target>,
    pub mapping: Option<Arc<Mapping>>,
}

impl Scope {
    pub fn new(
        spec: &CdcJobSpec,
        keyring: Keyring,
        source: &SourceInfo,
        sink: &SinkInfo,
    ) -> Result<Self> {
        let capabilities = Capabilities::new(source, sink, spec.sink.delivery());
        Self::compile(
            Settings::new(spec, &keyring),
            keyring,
            source.clone(),
            capabilities,
        )
    }

    /// Other settings, for the same servers and masks.
    pub fn with(&self, settings: Settings) -> Result<Self> {
        let scope = Self::compile(
            settings,
            self.keyring.clone(),
            self.source.clone(),
            self.sink,
        )?;
        Ok(Self {
            masks: self.masks.clone(),
            ..scope
        })
    }

    fn compile(
        settings: Settings,
        keyring: Keyring,
        source: SourceInfo,
        sink: Capabilities,
    ) -> Result<Self> {
        let invalid = |why| Fault::edit(Reason::InvalidSpec, why);
        let compile_patterns = |texts: &[String]| {
            Patterns::new(texts, source.ignores_case).map_err(|(_, why)| invalid(why))
        };
        let parsed = Recipe::all(&settings.transforms, &settings.hmac_keys, &keyring)?;
        let mut recipes = Vec::new();
        for (transform, recipe) in settings.transforms.iter().zip(parsed) {
            recipes.push((compile_patterns(&transform.patterns)?, Arc::new(recipe)));
        }
        let routes =
            Routes::new(&settings.routes, source.ignores_case).map_err(|(_, why)| invalid(why))?;
        let patterns = compile_patterns(&settings.tables)?;
        Ok(Self {
            settings,
            source,
            sink,
            masks: Arc::default(),
            patterns,
            routes,
            recipes,
            keyring,
        })
    }

    pub fn captures(&self, name: &TableName) -> bool {
        let schema = &*name.schema;
        let is_reserved = self.source.system_schemas.contains(&schema)
            || schema == self.settings.state_schema
            || schema == "tailrace"
            || name.table.starts_with(Aside::PREFIX);
        !is_reserved && self.patterns.matches(schema, &name.table)
    }

    /// The table's name in the sink.
    pub fn target_name(&self, name: &TableName) -> TableName {
        let to = self.routes.destination(&name.schema, &name.table);
        if self.sink.ignores_case {
            TableName::new(&to.schema.to_lowercase(), &to.table.to_lowercase())
        } else {
            TableName::new(&to.schema, &to.table)
        }
    }

    /// Whether other tables may go to the same target.
    pub fn is_shared(&self, name: &TableName) -> bool {
        self.routes.destination(&name.schema, &name.table).shared
    }

    /// Whether the sink's table is to be the source's twin, so that DDL can be repeated on it.
    pub fn has_twin(&self, name: &TableName) -> bool {
        self.settings.policy == Policy::Evolve && !self.is_shared(name) && !self.sink.is_append_only
    }

    /// Whether the sink's table is made, and altered, by the source's own statements.
    pub fn repeats_ddl(&self, target: &Target) -> bool {
        self.sink.runs_source_ddl && target.derivation.is_none()
    }

    /// Whether both give the sink the same of the table. If not, it needs a new snapshot.
    pub fn treats_alike(&self, other: &Self, name: &TableName) -> bool {
        self.captures(name) == other.captures(name)
            && self.target_name(name) == other.target_name(name)
            && self.rules(name) == other.rules(name)
    }
}
