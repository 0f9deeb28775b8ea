//! Measures the longest pause in the sink's commits while a job on a real cluster is rescaled or
//! loses a pod.
//!
//! Every 20 ms one transaction updates rows all over a table. The pause is the longest time for
//! which the least advanced of those rows did not move in the sink.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use tailrace_e2e::{
    cluster::{Shop, WRITER, Worker, kubectl, patch, separate_coordinator, until_streaming},
    process::Signal,
    workload::numbers,
};

use crate::{meter, report};

const LONGEST_RUN: Duration = Duration::from_secs(240);

/// The event is to return once the job has dealt with it.
fn longest_pause(shop: &Shop, event: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let (over, start) = (AtomicBool::new(false), Instant::now());
    let going = || !over.load(Ordering::Relaxed) && start.elapsed() < LONGEST_RUN;
    let write = || {
        let mut source = shop.source.connect()?;
        while going() {
            source.run("UPDATE shop.pulse SET beat = beat + 1")?;
            sleep(Duration::from_millis(20));
        }
        anyhow::Ok(())
    };
    let watch = || {
        let (mut sink, mut last, mut moved, mut longest) = (
            shop.sink.connect()?,
            Vec::new(),
            Instant::now(),
            Duration::ZERO,
        );
        while going() {
            let least = sink.rows("SELECT MIN(beat) FROM shop.pulse")?;
            longest = longest.max(moved.elapsed());
            if least != last {
                (last, moved) = (least, Instant::now());
            }
            sleep(Duration::from_millis(10));
        }
        anyhow::Ok(longest)
    };
    std::thread::scope(|scope| {
        let (writer, watcher) = (scope.spawn(write), scope.spawn(watch));
        sleep(Duration::from_millis(300));
        let outcome = event();
        sleep(Duration::from_secs(1));
        over.store(true, Ordering::Relaxed);
        writer
            .join()
            .map_err(|_| anyhow!("the writer panicked"))??;
        outcome.and(
            watcher
                .join()
                .map_err(|_| anyhow!("the watcher panicked"))?,
        )
    })
}

fn scale(workers: u32) -> Result<()> {
    kubectl(&format!("scale cdcjob shop --replicas={workers}"))?;
    until_streaming("shop", workers).map(drop)
}

/// The pod is removed too, so that no restart of its container hides the loss or delays the next
/// run.
fn lose(pod: &str, signal: Signal) -> Result<()> {
    let worker = Worker::find(pod)?;
    worker.signal(signal)?;
    if signal == Signal::SIGSTOP {
        sleep(Duration::from_secs(2));
        until_streaming("shop", 4)?;
        worker.signal(Signal::SIGCONT)?;
    } else {
        sleep(Duration::from_secs(3));
        kubectl(&format!("delete pod {pod}"))?;
    }
    until_streaming("shop", 5).map(drop)
}

pub fn run(shop: &Shop, runs: usize) -> Result<()> {
    shop.source.run(&format!(
        "CREATE TABLE shop.pulse (id INT PRIMARY KEY, beat INT) SELECT n id, 0 beat FROM {}",
        numbers(200)
    ))?;
    patch("shop", &json!({"workers": 5}))?;
    until_streaming("shop", 5)?;
    type Event = fn(coordinator: &str) -> Result<()>;
    let events: [(&str, f64, Event); 4] = [
        ("rescale 5 to 2 to 5", 1.0, |_| {
            scale(2).and_then(|()| scale(5))
        }),
        ("killed worker", 3.0, |_| lose(WRITER, Signal::SIGKILL)),
        ("killed coordinator", 5.0, |coordinator| {
            lose(coordinator, Signal::SIGKILL)
        }),
        ("frozen worker", 15.0, |_| lose(WRITER, Signal::SIGSTOP)),
    ];
    report::heading("Longest pause in the sink's commits, with 5 workers on a cluster");
    for (name, target, event) in events {
        let pause = |_| {
            let coordinator = separate_coordinator(5)?;
            longest_pause(shop, || event(&coordinator)).map(|pause| pause.as_secs_f64())
        };
        let pauses = (0..runs)
            .map(pause)
            .collect::<Result<Vec<_>>>()
            .context(name)?;
        report::figure(
            &format!("{name}: median"),
            meter::quantile(pauses.clone(), 0.5),
            "s",
        );
        report::at_most(
            &format!("{name}: worst"),
            meter::quantile(pauses, 1.0),
            "s",
            target,
        );
    }
    shop.converge()
}
