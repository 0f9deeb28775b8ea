//! A second index, for a snapshot whose types the first one's mapping cannot be given.
//!
//! It gets the first one's settings and mappings. One request then deletes the first, and gives its name
//! and its aliases to the second. A late repeat of that fails, as the first is gone.

use reqwest::Method;
use serde_json::{Value, json};
use tailrace_core::{ddl::Aside, fault::Result, table::TableName};

use crate::{
    client::{self, Client, path},
    mapping, names,
};

/// Those that the server sets, or that would keep the job from writing.
const UNCOPIED_SETTINGS: [&str; 8] = [
    "blocks",
    "creation_date",
    "history",
    "provided_name",
    "resize",
    "uuid",
    "verified_before_close",
    "version",
];

pub fn index(place: &str, aside: &TableName) -> String {
    let own = aside.table.trim_start_matches(Aside::PREFIX);
    format!("{}{own}", names::own_index_prefix(place))
}

impl Client {
    /// Returns its name. No pattern finds it, and it has none of the aliases that a template gives.
    pub async fn create_aside(&self, place: &str, aside: &Aside) -> Result<String> {
        let index = index(place, &aside.name);
        if !self.exists(&index).await? {
            let (_, mut about) = self.about(place).await?;
            let fields = &mut about["mappings"]["properties"];
            for (name, field) in mapping::outgrown(&aside.target, fields) {
                fields[name] = field;
            }
            let settings = &mut about["settings"]["index"];
            if let Some(settings) = settings.as_object_mut() {
                settings.retain(|name, _| !UNCOPIED_SETTINGS.contains(&name.as_str()));
            }
            settings["hidden"] = true.into();
            let body = json!({"settings": about["settings"], "mappings": about["mappings"]});
            self.confirm_epoch().await?;
            self.ask(Method::PUT, &path(&index), Some(body)).await?;
        }
        let (_, about) = self.about(&index).await?;
        let removal = |(alias, _)| json!({"remove": {"index": index, "alias": alias}});
        self.change_aliases(owners_aliases(&about).map(removal).collect())
            .await?;
        Ok(index)
    }

    /// Does nothing if the snapshot was written over the index.
    pub async fn switch_to_aside(&self, place: &str, aside: &TableName) -> Result<()> {
        let index = index(place, aside);
        if !self.refresh(&index).await? {
            return Ok(());
        }
        let (old, about) = self.about(place).await?;
        if old != index {
            let mut actions = vec![
                json!({"remove_index": {"index": old}}),
                json!({"add": {"index": index, "alias": place}}),
            ];
            for (alias, settings) in owners_aliases(&about).filter(|(alias, _)| *alias != place) {
                let mut addition = settings.clone();
                addition["index"] = index.as_str().into();
                addition["alias"] = alias.as_str().into();
                actions.push(json!({"add": addition}));
            }
            self.confirm_epoch().await?;
            if !self.change_aliases(actions).await? {
                return Err(client::missing());
            }
        }
        let request = format!("{}/_settings", path(&index));
        self.ask(Method::PUT, &request, Some(json!({"index.hidden": false})))
            .await?;
        Ok(())
    }

    /// The index behind the name, with its aliases, mappings and settings.
    async fn about(&self, place: &str) -> Result<(String, Value)> {
        let indices = self.indices(&path(place)).await?.unwrap_or_default();
        indices.into_iter().next().ok_or_else(client::missing)
    }
}

fn owners_aliases(about: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let aliases = about["aliases"].as_object().into_iter().flatten();
    aliases.filter(|(name, _)| !name.contains("@tailrace-"))
}
