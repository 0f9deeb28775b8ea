//! The benchmark. Every result is checked against the source before its figures count.
//!
//! Runs vary by a fifth or more, so contestants take turns within a run and only their ratios are
//! judged.

mod backlog;
mod comparison;
mod copy;
mod debezium;
mod delay;
mod floor;
mod growth;
mod iceberg;
mod latency;
mod meter;
mod operator;
mod pauses;
mod peers;
mod postgres;
mod report;
mod rig;
mod scale_out;
mod shop;
mod verify;

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::{Parser, ValueEnum};
use tailrace_e2e::cluster;

use self::{report::Chart, rig::Rig};

#[derive(Parser)]
struct Arguments {
    /// The parts to run. By default, all.
    parts: Vec<Part>,
    /// How often each contest is run. The median counts.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Where to draw the snapshot and the catch-up, as SVG.
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Another `tailrace` to compare with: in the part `shop`, or with no part, in the CPU of the
    /// snapshot and the catch-up.
    #[arg(long)]
    against: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Copy,
    CatchUp,
    Shop,
    Peers,
    Debezium,
    ScaleOut,
    Postgres,
    Verify,
    IcebergCopy,
    IcebergCatchUp,
    IcebergRows,
    IcebergReads,
    Latency,
    Rows,
    Transaction,
    Stall,
    Tables,
    Pauses,
    Operator,
}

fn main() -> Result<()> {
    let Arguments {
        mut parts,
        runs,
        chart,
        against,
    } = Arguments::parse();
    let against = against.map(|path| path.canonicalize()).transpose()?;
    if let Some(other) = against.as_ref().filter(|_| parts.is_empty()) {
        return comparison::run(other, runs.into());
    }
    if parts.is_empty() {
        parts = Part::value_variants().to_vec();
    }
    let (wanted, runs) = (|part| parts.contains(&part), usize::from(runs));
    if cluster::is_inside() {
        let shop = cluster::Shop::open()?;
        shop.apply_example()?;
        cluster::until_streaming("shop", 1)?;
        wanted(Part::Pauses)
            .then(|| pauses::run(&shop, runs))
            .transpose()?;
        return if wanted(Part::Operator) {
            operator::run()
        } else {
            Ok(())
        };
    }
    let mut bars = Chart::default();
    if [Part::Copy, Part::CatchUp, Part::Debezium, Part::ScaleOut]
        .into_iter()
        .any(wanted)
    {
        let rig = Rig::start(4, 250_000)?;
        let files = floor::Files::export(&rig)?;
        if wanted(Part::Copy) {
            copy::run(&rig, &files, runs, &mut bars)?;
        }
        if wanted(Part::CatchUp) || wanted(Part::Debezium) || wanted(Part::ScaleOut) {
            let behind = |count| {
                (0..count)
                    .map(|_| backlog::copy_and_stop(&rig))
                    .collect::<Result<Vec<_>>>()
            };
            let contestants = behind(if wanted(Part::CatchUp) { 2 * runs } else { 0 })?;
            let spread = behind(if wanted(Part::ScaleOut) {
                scale_out::WORKERS.len()
            } else {
                0
            })?;
            let pairs =
                (0..if wanted(Part::Debezium) { runs } else { 0 }).map(|_| debezium::prime(&rig));
            let pairs = pairs.collect::<Result<Vec<_>>>()?;
            let backlog = backlog::Backlog::write(&rig)?;
            debezium::run(&rig, pairs, &mut bars)?;
            backlog::run(&rig, &files, &backlog, contestants, &mut bars)?;
            scale_out::run(&rig, spread)?;
        }
    }
    if wanted(Part::Shop) {
        shop::run(runs, against.as_deref(), &mut bars)?;
    }
    if wanted(Part::Peers) {
        peers::run(runs, &mut bars)?;
    }
    wanted(Part::Postgres)
        .then(|| postgres::run(runs, &mut bars))
        .transpose()?;
    if wanted(Part::Verify) {
        verify::run(runs)?;
    }
    if wanted(Part::IcebergCopy) {
        iceberg::writes::snapshot(runs, &mut bars)?;
    }
    // The growth has the catch-up as its smaller half.
    if wanted(Part::IcebergRows) {
        iceberg::writes::growth(runs, &mut bars)?;
    } else if wanted(Part::IcebergCatchUp) {
        iceberg::writes::catch_up(runs, &mut bars)?;
    }
    chart
        .map(|path| std::fs::write(path, bars.svg()))
        .transpose()?;
    type Run = fn() -> Result<()>;
    let others: [(Part, Run); 6] = [
        (Part::IcebergReads, iceberg::reads::run),
        (Part::Latency, latency::run),
        (Part::Rows, growth::rows),
        (Part::Transaction, growth::transaction),
        (Part::Stall, growth::stall),
        (Part::Tables, growth::tables),
    ];
    others
        .into_iter()
        .filter(|(part, _)| wanted(*part))
        .try_for_each(|(_, run)| run())?;
    if wanted(Part::Pauses) || wanted(Part::Operator) {
        cluster::obstacle().map_or(Ok(()), |why| Err(anyhow!("cannot run a cluster: {why}")))?;
        ensure!(
            cluster::reenter()?
                .args(std::env::args().skip(1))
                .status()?
                .success(),
            "the cluster's part failed"
        );
    }
    Ok(())
}
