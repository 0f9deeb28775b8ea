//! What a file asks for, in Tailrace's terms.

use std::collections::{BTreeMap, HashSet};

use tailrace_core::fault::Result;
use tailrace_crds::{
    MAX_RULES,
    iceberg::IcebergTables,
    selection::MAX_TEMPLATE_BYTES,
    spec::{Delivery, ExistingRows, Policy, Startup, Stop},
};

use crate::{
    iceberg::Iceberg,
    options::Options,
    report::{Notes, refusal},
    selector::Selector,
    server::Server,
    work::{ITEM_BYTES, Work},
};

/// All that was read from a file, which `manifest` prints as a CdcJob.
#[derive(Default)]
pub struct Job {
    pub name: Option<String>,
    pub source: Server,
    pub server_id: Option<u32>,
    pub tables: Vec<Selector>,
    pub excluded: Vec<Selector>,
    pub startup: Startup,
    pub stop: Option<Stop>,
    /// The first that matches a table applies.
    pub routes: Vec<Route>,
    /// The first that matches a table applies.
    pub transforms: Vec<Transform>,
    /// What `add_transform` has given to a transform.
    pub transformed: HashSet<Selector>,
    pub policy: Policy,
    pub sink: Server,
    /// The whole of `spec.sink`, for one that is no database.
    pub other_sink: Option<serde_json::Value>,
    /// It takes the place of `sink`.
    pub iceberg: Option<Iceberg>,
    /// The rules for the tables of `iceberg`.
    pub layouts: Vec<IcebergTables>,
    pub delivery: Option<Delivery>,
    pub existing_rows: ExistingRows,
    pub checkpoint_millis: Option<u64>,
    pub workers: Option<u32>,
    pub attempts: Option<u32>,
    pub delay_millis: Option<u64>,
    pub rows_per_second: Option<u64>,
}

/// Where some tables go. Its names are templates, with `{schema}` and `{table}`.
pub struct Route {
    pub tables: Vec<Selector>,
    pub schema: String,
    pub table: String,
}

/// An entry of `spec.transforms`, with its SQL in Tailrace's dialect already.
#[derive(Default)]
pub struct Transform {
    pub tables: Vec<Selector>,
    pub select: Option<String>,
    pub condition: Option<String>,
    pub primary_key: Vec<String>,
}

impl Job {
    pub fn read_workers(
        &mut self,
        options: &mut Options,
        key: &str,
        notes: &mut Notes,
    ) -> Result<()> {
        let Some(count) = options.number::<u32>(key)? else {
            return Ok(());
        };
        let workers = count.clamp(1, 128);
        if workers != count {
            options.note(
                key,
                format!("is out of range, so spec.workers is {workers}"),
                notes,
            );
        }
        self.workers = Some(workers);
        Ok(())
    }

    pub fn add_route(&mut self, route: Route) -> Result<()> {
        if route.schema.len().max(route.table.len()) > MAX_TEMPLATE_BYTES {
            return Err(refusal(format!(
                "has a target of more than {MAX_TEMPLATE_BYTES} bytes; shorten it"
            )));
        }
        if self.routes.len() == MAX_RULES {
            return Err(refusal(format!(
                "has more than {MAX_RULES} routes; let one match several tables"
            )));
        }
        self.routes.push(route);
        Ok(())
    }

    /// Adds a rule for Iceberg tables, unless it sets nothing.
    pub fn add_layout(&mut self, layout: IcebergTables) {
        if !layout.partition_by.is_empty() || !layout.properties.is_empty() {
            self.layouts.push(layout);
        }
    }

    /// Adds a transform, unless earlier ones have taken all its tables.
    pub fn add_transform(&mut self, transform: Transform, work: &mut Work) -> Result<bool> {
        let mut applies = false;
        for table in &transform.tables {
            applies |= self.transformed.insert(table.clone());
        }
        if applies {
            work.write(transform.bytes())?;
            self.transforms.push(transform);
        }
        Ok(applies)
    }

    /// For each route, whether it can send a table where another table goes too, which the peers do
    /// unasked.
    pub fn merging_routes(&self, work: &mut Work) -> Result<Vec<bool>> {
        let mut by_target = BTreeMap::<(String, String), Vec<(usize, &Selector)>>::new();
        for (index, route) in self.routes.iter().enumerate() {
            for table in &route.tables {
                by_target
                    .entry(route.target(table))
                    .or_default()
                    .push((index, table));
            }
        }
        let mut merging = vec![false; self.routes.len()];
        for (target, sources) in &by_target {
            let keeps = |mark: &str| target.0.contains(mark) || target.1.contains(mark);
            let (keeps_schema, keeps_table) = (keeps("{schema}"), keeps("{table}"));
            for &(index, this) in sources {
                merging[index] |= (this.schema.name().is_none() && !keeps_schema)
                    || (this.table.name().is_none() && !keeps_table);
                for &(_, that) in sources {
                    if merging[index] {
                        break;
                    }
                    work.step(1)?;
                    merging[index] = that != this
                        && (!keeps_schema
                            || this.schema.overlaps(&that.schema, work)? != Some(false))
                        && (!keeps_table || this.table.overlaps(&that.table, work)? != Some(false));
                }
            }
        }
        Ok(merging)
    }
}

impl Transform {
    /// About what it takes in the CdcJob.
    pub fn bytes(&self) -> usize {
        let texts = self
            .select
            .iter()
            .chain(&self.condition)
            .chain(&self.primary_key);
        let text_bytes: usize = texts.map(|text| text.len() + ITEM_BYTES).sum();
        text_bytes + self.tables.iter().map(Selector::bytes).sum::<usize>()
    }
}

impl Route {
    /// The templates, filled in as far as the selector has plain names.
    pub fn target(&self, source: &Selector) -> (String, String) {
        let schema = source.schema.name().unwrap_or("{schema}");
        let table = source.table.name().unwrap_or("{table}");
        let fill = |template: &str| {
            template
                .replace("{schema}", schema)
                .replace("{table}", table)
        };
        (fill(&self.schema), fill(&self.table))
    }
}
