//! What every source must do with every sink.
//!
//! Each test runs for every source and sink that have what it needs. In the sample it runs once for
//! each kind of sink, and the source, the sink's version and the delivery mode take turns.

pub mod connectors;
mod every_sink;
mod pairing;
mod sql_sinks;
mod tables;

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_crds::spec::Delivery;
use tailrace_e2e::repository;

use self::{
    connectors::{DELIVERIES, SINKS, SOURCES, Sink, Source},
    pairing::{Combination, Pairing},
};
use crate::{Lab, Suite, Tier, in_turn, tests, without_debian};

/// What a test asks of the source or the sink.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    SqlInSource,
    /// Two processes of one job read the binlog at once, or one statement renames several tables.
    MySqlSource,
    SqlInSink,
    Fencing,
    /// It runs in each delivery mode that the sink has, where other tests take the default.
    EachDelivery,
}

struct Test {
    name: &'static str,
    needs: &'static [Need],
    run: fn(&Pairing<'_>) -> Result<()>,
}

/// A test that has its function's name.
macro_rules! case {
    ($module:ident::$function:ident $(, $need:ident)*) => {
        Test {
            name: stringify!($function),
            needs: &[$(Need::$need),*],
            run: $module::$function,
        }
    };
}

#[rustfmt::skip]
const TESTS: &[Test] = &[
    case!(every_sink::rows_and_keys_arrive_and_are_verified),
    case!(every_sink::columns_change, SqlInSource),
    case!(every_sink::tables_come_and_go),
    case!(every_sink::transforms_follow_rows_and_columns, SqlInSource),
    case!(every_sink::crashes_and_rescaling, EachDelivery),
    case!(every_sink::a_replaced_job_overwrites_nothing, MySqlSource, Fencing),
    case!(sql_sinks::unique_keys_and_keyless_rows_are_verified, SqlInSource, SqlInSink),
    case!(sql_sinks::a_keyless_table_changes, SqlInSource, SqlInSink),
    case!(sql_sinks::lenient_loses_nothing, SqlInSource, SqlInSink),
    case!(sql_sinks::keyless_rows_and_ddl_survive_crashes, SqlInSource, SqlInSink, EachDelivery),
    case!(sql_sinks::a_rename_is_told_from_a_manual_change, MySqlSource, SqlInSink, EachDelivery),
    case!(sql_sinks::a_rejected_row_pauses_its_table_alone, SqlInSource, SqlInSink),
];

impl Test {
    fn suits_source(&self, source: &Source) -> bool {
        self.needs.iter().all(|need| match need {
            Need::SqlInSource => source.has_sql,
            Need::MySqlSource => source.title == "MySQL",
            Need::SqlInSink | Need::Fencing | Need::EachDelivery => true,
        })
    }

    fn suits_sink(&self, sink: &Sink) -> bool {
        self.needs.iter().all(|need| match need {
            Need::SqlInSink => sink.has_sql(),
            Need::Fencing => sink.fences,
            Need::SqlInSource | Need::MySqlSource | Need::EachDelivery => true,
        })
    }

    fn source_servers(&self) -> Vec<&'static str> {
        let mut servers = Vec::new();
        for source in SOURCES {
            if self.suits_source(source) {
                servers.extend_from_slice(source.servers);
            }
        }
        servers
    }

    fn deliveries(&self, sink: &Sink) -> Vec<Option<Delivery>> {
        if self.needs.contains(&Need::EachDelivery) {
            sink.deliveries.iter().copied().map(Some).collect()
        } else {
            vec![None]
        }
    }
}

pub fn add(suite: &mut Suite) {
    for (row, sink) in SINKS.iter().enumerate() {
        for (number, test) in TESTS.iter().enumerate() {
            if test.suits_sink(sink) {
                add_combinations(suite, test, sink, row + number);
            }
        }
    }
    tests!(suite: the_readme_gives_each_sink_its_guarantee);
}

/// `turn` chooses the one that is in the sample.
fn add_combinations(suite: &mut Suite, test: &Test, sink: &'static Sink, turn: usize) {
    let sources = test.source_servers();
    let deliveries = test.deliveries(sink);
    let sampled = Combination {
        source: in_turn(&sources, turn),
        sink: in_turn(sink.servers, turn),
        delivery: in_turn(&deliveries, turn),
    };
    for &source in &sources {
        for &server in sink.servers {
            for &delivery in &deliveries {
                let combination = Combination {
                    source,
                    sink: server,
                    delivery,
                };
                let run = test.run;
                suite.add_to(
                    Tier::sample_if(combination == sampled),
                    without_debian(&[source, server]),
                    name(test, combination),
                    move |lab| run(&Pairing::open(lab, sink, combination)?),
                );
            }
        }
    }
}

fn name(test: &Test, combination: Combination) -> String {
    let Combination {
        source,
        sink,
        delivery,
    } = combination;
    let mode = match delivery {
        None => "",
        Some(Delivery::ExactlyOnce) => "_exactly_once",
        Some(Delivery::TwoPhase) => "_two_phase",
        Some(Delivery::AtLeastOnce) => "_at_least_once",
    };
    format!("conformance::{source}_to_{sink}::{}{mode}", test.name)
}

/// The README's table has the sources and sinks that are tested here. A sink's guarantee is the
/// strongest that the spec takes.
fn the_readme_gives_each_sink_its_guarantee(lab: &Lab) -> Result<()> {
    let readme = std::fs::read_to_string(repository().join("README.md"))?;
    let table: Vec<_> = readme
        .lines()
        .skip_while(|line| !line.starts_with("| Sink |"))
        .take_while(|line| line.starts_with('|'))
        .collect();
    ensure!(
        table.len() == SINKS.len() + 2
            && SOURCES.iter().all(|source| table[0].contains(source.title)),
        "{table:?}"
    );
    let pair = lab.pair()?;
    for (sink, row) in SINKS.iter().zip(&table[2..]) {
        let title = sink.title;
        let (field, server) = lab.any(sink.servers[0])?.spec();
        for delivery in DELIVERIES {
            let mut job = pair.job()?;
            job.spec["sink"] = json!({field: server, "delivery": delivery});
            let (code, said) = job.command("check --offline")?;
            let is_taken = code == 0;
            ensure!(
                is_taken == sink.deliveries.contains(delivery),
                "the row of {title} is wrong about {delivery:?}: {said}"
            );
        }
        let guarantee = if sink.has_ledger() {
            "Exactly once"
        } else {
            "At least once"
        };
        ensure!(
            row.contains(title) && row.matches(guarantee).count() == SOURCES.len(),
            "{title} gives: {guarantee}, not {row}"
        );
    }
    Ok(())
}
