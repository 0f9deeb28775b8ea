//! The real engine over a fake source, sink, store and network, in simulated time. One seed gives
//! one run.
//!
//! The seed picks a [`Scenario`](scenario::Scenario): a sink of tables, keys or events, or a lake,
//! and a delivery mode. While the source takes rows and DDL, nodes crash, freeze and are cut off;
//! requests fail, lose their replies or land late; rows are rejected or spoilt; the job is rescaled, edited,
//! reset and restarted from savepoints; and coordinators are replaced without being told.
//!
//! The sink checks each write as it lands, and after each commit of ordered batches, that the tables
//! which stream equal the source's at one commit, and each of the others at some earlier one. It checks
//! that no snapshot empties a table that was whole. An internal error or a panic fails the seed at any
//! time. Once the faults end, the sink must come to equal the source.
//!
//! A lake's commits also lose their replies, land once they were given up, and are overtaken by
//! compactions, and its tables are rolled back. Each commit must be made once, in its turn, and leave the
//! table as the source had it at the commit's position.
//!
//! `TAILRACE_SEEDS` sets how many seeds run, and a quarter as many again have a lake. `TAILRACE_SEED` runs
//! one alone, with its log.

mod cluster;
mod node;
mod scenario;
mod sink;
mod source;
mod store;
mod tables;
mod watchdog;
mod world;

use std::{collections::BTreeSet, time::Duration};

use strum::IntoEnumIterator;
use tailrace_core::fault::Reason;
use tailrace_crds::status::Phase;
use tokio::time::{Instant, sleep};

use self::{
    cluster::Cluster,
    world::{FIRST_LAKE_SEED, World},
};
use crate::coverage::{REACHED, Rare};

const SEEDS: u64 = 500;
const SEEDS_A_LAKE: u64 = 4;
const TRANSACTIONS: usize = 200;
const CONVERGES_WITHIN: Duration = Duration::from_secs(300);
const DUELS: u64 = 50;
const FAILURES_LISTED: usize = 3;

/// Returns a digest of all that was written.
async fn simulate(seed: u64) -> Result<u64, String> {
    let world = World::new(seed);
    let mut cluster = Cluster::start(world.clone());
    let calm = 10 + world.below(40);
    for _ in 0..TRANSACTIONS {
        world.lock().take_transaction();
        if world.one_in(calm) {
            cluster.disturb().await;
        }
        let pause = world.pick(&[3, 30, 300]);
        sleep(Duration::from_millis(world.below(pause))).await;
        cluster.require_reported_savepoints().await?;
        world.lock().require_no_violation()?;
    }

    world.lock().fault_odds = 0;
    converge(&world, &mut cluster).await?;
    // Late requests and stale coordinators get their chance to spoil it.
    world.lock().land_stragglers();
    sleep(Duration::from_secs(10)).await;
    converge(&world, &mut cluster).await?;
    cluster.stop().await?;
    let state = world.lock();
    state.require_no_violation()?;
    if state.sink.has_prepared_branches() {
        return Err("a prepared branch was left behind".into());
    }
    match state.difference() {
        Some(difference) => Err(difference),
        None => Ok(state.sink.digest),
    }
}

/// Two coordinators have the same owner and term, and only their requests go wrong.
async fn duel(seed: u64) -> Result<(), String> {
    let world = World::new(seed);
    let mut cluster = Cluster::start(world.clone());
    let rival_at = world.pick(&[0, 1, 20]);
    for number in 0..40 {
        if number == rival_at {
            cluster.start_rival();
        }
        world.lock().take_transaction();
        sleep(Duration::from_millis(world.below(300))).await;
    }
    world.lock().fault_odds = 0;
    sleep(Duration::from_secs(40)).await;
    match cluster.count_superseded() {
        1 => converge(&world, &mut cluster).await,
        count => Err(format!("{count} of the two gave up")),
    }
}

/// Waits until the job has read all and paused nothing. The sink must then equal the source.
async fn converge(world: &World, cluster: &mut Cluster) -> Result<(), String> {
    let deadline = Instant::now() + CONVERGES_WITHIN;
    loop {
        sleep(Duration::from_millis(500)).await;
        let report = cluster.attend();
        if world.lock().has_spoilt_rows() {
            cluster.repair_again(&report);
        }
        let state = world.lock();
        state.require_no_violation()?;
        // A late checkpoint of the job before a savepoint makes it seem to run still.
        if let Some(problem) = &report.problem
            && problem.needs_person
            && problem.reason != Reason::AnotherOwner
        {
            return Err(problem.message.clone());
        }
        let is_at_end = report.position == Some(state.source.log.len().to_string())
            && report.phase == Phase::Streaming
            && report.held_count == 0;
        match state.difference() {
            None if is_at_end => return Ok(()),
            difference if Instant::now() > deadline => {
                return Err(format!("no convergence: {difference:?}; {report:?}"));
            }
            _ => {}
        }
    }
}

fn run(seed: u64, with_log: bool) -> Result<u64, String> {
    in_simulated_time(with_log, simulate(seed))
}

fn in_simulated_time<T>(
    with_log: bool,
    story: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    watchdog::watch(with_log, || runtime.unwrap().block_on(story))
}

/// Returns the first few failures, and the rare branches that were reached.
fn run_all(seeds: impl Iterator<Item = u64>) -> (Vec<String>, BTreeSet<Rare>) {
    let mut failures = Vec::new();
    for seed in seeds {
        let outcome = std::panic::catch_unwind(|| run(seed, false));
        if let Err(why) = outcome.unwrap_or_else(|_| Err("it panicked".into())) {
            failures.push(format!("TAILRACE_SEED={seed}: {why:.600}"));
            if failures.len() == FAILURES_LISTED {
                break;
            }
        }
    }
    (failures, REACHED.take())
}

/// So many seeds, and their share of those that have a lake.
fn all_seeds(count: u64) -> impl Iterator<Item = u64> + Send {
    (0..count).chain(FIRST_LAKE_SEED..FIRST_LAKE_SEED + count / SEEDS_A_LAKE)
}

fn number_from(variable: &str) -> Option<u64> {
    Some(std::env::var(variable).ok()?.parse().unwrap())
}

#[test]
fn every_seed_keeps_the_invariants() {
    if let Some(seed) = number_from("TAILRACE_SEED") {
        run(seed, true).unwrap();
        return;
    }
    let count = number_from("TAILRACE_SEEDS").unwrap_or(SEEDS);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let mut failures = Vec::new();
    let mut unreached: BTreeSet<_> = Rare::iter().collect();
    std::thread::scope(|scope| {
        let shares = (0..threads).map(|thread| all_seeds(count).skip(thread).step_by(threads));
        let running: Vec<_> = shares.map(|seeds| scope.spawn(|| run_all(seeds))).collect();
        for thread in running {
            let (failed, reached) = thread.join().unwrap();
            failures.extend(failed);
            unreached.retain(|branch| !reached.contains(branch));
        }
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(
        unreached.is_empty() || count < SEEDS,
        "no seed reached {unreached:?}"
    );
}

#[test]
fn of_two_coordinators_in_one_term_just_one_gives_up() {
    for seed in all_seeds(DUELS) {
        assert_eq!(in_simulated_time(false, duel(seed)), Ok(()), "seed {seed}");
    }
}

#[test]
fn one_seed_gives_one_run() {
    let digests = || {
        all_seeds(8)
            .map(|seed| run(seed, false))
            .collect::<Vec<_>>()
    };
    let first = digests();
    assert_eq!(first, digests());
    assert_ne!(first[0], first[1]);
}
