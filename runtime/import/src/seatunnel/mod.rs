//! A SeaTunnel job: one CDC source, at most one Sql transform, and one Jdbc or Iceberg sink.

mod hocon;
mod iceberg;
mod known;
mod query;
mod rows;
mod sink;
mod source;

use tailrace_core::fault::Result;
use tailrace_crds::spec::StartupMode;

use self::rows::Rows;
use crate::{
    iceberg::settle_policy,
    job::{Job, Transform},
    options::Options,
    report::{Notes, refusal},
    selector::Selector,
    server::Kind,
    sql,
    work::Work,
};

const INPUT: &str = "plugin_input|source_table_name";
const OUTPUT: &str = "plugin_output|result_table_name";

#[derive(Clone, Copy)]
enum Sink {
    Jdbc,
    Iceberg,
}

pub fn read(text: &str, notes: &mut Notes) -> Result<Job> {
    let mut root = Options::new("", hocon::parse(text)?)?;
    let mut env = root.section("env");
    env.forbid(
        "shade.identifier",
        &[],
        "remove it and write the passwords as they are",
    )?;
    let kinds = [
        ("MySQL-CDC", Kind::MySql),
        ("Postgres-CDC", Kind::Postgres),
        ("PostgreSQL-CDC", Kind::Postgres),
    ];
    let missing = |stage: &str| refusal("has no plugin; add one").about(stage);
    let (kind, mut source) =
        plugin(&mut root, "source", &kinds)?.ok_or_else(|| missing("source"))?;
    let transform = plugin(&mut root, "transform", &[("Sql", ())])?;
    let sinks = [("Jdbc", Sink::Jdbc), ("Iceberg", Sink::Iceberg)];
    let (sink_kind, mut sink) =
        plugin(&mut root, "sink", &sinks)?.ok_or_else(|| missing("sink"))?;

    let is_policy_stated = source.has(source::SENDS_CHANGES);
    let mut job = source::read(kind, &mut source, notes)?;
    let keys = source::keys(&mut job, &mut source, notes)?;
    let captured = source.text(OUTPUT)?;
    let input = sink.list(INPUT)?;
    let mut rows = Rows::default();
    if let Some(((), mut transform)) = transform {
        transform.list(INPUT)?;
        let output = transform.text(OUTPUT)?;
        if input.len() > 1 {
            return Err(sink.fault(
                INPUT,
                "takes each row twice; name the source or the transform",
            ));
        } else if captured.is_some() && input.first() == captured.as_ref() && output != captured {
            notes.add(
                "transform",
                "is left out, as the sink reads the source directly",
            );
        } else {
            rows = Rows::read(&mut transform)?;
            transform.finish(known::TRANSFORM, notes)?;
        }
    }
    let known_of_sink = match sink_kind {
        Sink::Jdbc => {
            sink::read(&mut job, &mut rows, &mut sink, notes)?;
            known::SINK
        }
        Sink::Iceberg => {
            iceberg::read(&mut job, &mut rows, &mut sink, notes)?;
            job.policy = settle_policy(job.policy, is_policy_stated, notes)?;
            known::ICEBERG_SINK
        }
    };
    add_transforms(&mut job, rows, keys)?;
    read_env(&mut job, &mut env, notes)?;
    env.finish(known::ENV, notes)?;
    source.finish(known::SOURCE, notes)?;
    sink.finish(known_of_sink, notes)?;
    root.finish(&[], notes)?;
    Ok(job)
}

/// The one plugin of a stage.
fn plugin<T: Copy>(
    root: &mut Options,
    stage: &str,
    known: &[(&str, T)],
) -> Result<Option<(T, Options)>> {
    let mut blocks = root.blocks(stage)?;
    let Some(mut block) = blocks.pop() else {
        return Ok(None);
    };
    if !blocks.is_empty() {
        return Err(refusal(
            "has several plugins, and a CdcJob has one; merge them, or import each",
        )
        .about(stage));
    }
    let name = block.required("plugin_name")?;
    match known
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(&name))
    {
        Some((_, found)) => Ok(Some((*found, block.at(format!("{stage}.{name}."))))),
        None => {
            let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
            Err(refusal(format!(
                "the plugin {name} cannot be imported; use {}",
                names.join(" or ")
            ))
            .about(stage))
        }
    }
}

/// `keys` are those that the source gives to single tables.
fn add_transforms(job: &mut Job, rows: Rows, keys: Vec<(Selector, Vec<String>)>) -> Result<()> {
    let mut work = Work::default();
    let select = if rows.items.is_empty() {
        None
    } else {
        sql::select(&rows.items, &mut work.budget)?
    };
    let transform = |tables, primary_key| Transform {
        tables,
        select: select.clone(),
        condition: rows.condition.clone(),
        primary_key,
    };
    // The sink's key overrides those of the source.
    if rows.primary_key.is_empty() {
        for (table, primary_key) in keys {
            job.add_transform(transform(vec![table], primary_key), &mut work)?;
        }
    }
    let all = transform(job.tables.clone(), rows.primary_key.clone());
    job.add_transform(all, &mut work)?;
    Ok(())
}

fn read_env(job: &mut Job, env: &mut Options, notes: &mut Notes) -> Result<()> {
    job.name = env.text("job.name")?;
    job.read_workers(env, "parallelism|execution.parallelism", notes)?;
    job.checkpoint_millis = env.number("checkpoint.interval|execution.checkpoint.interval")?;
    job.attempts = env.number("job.retry.times")?;
    job.delay_millis = env
        .number::<u64>("job.retry.interval.seconds")?
        .map(|seconds| seconds.saturating_mul(1000));
    // SeaTunnel's limit is for each reader.
    let readers = u64::from(job.workers.unwrap_or(1));
    job.rows_per_second = env
        .number::<u64>("read_limit.rows_per_second")?
        .map(|rows| rows.saturating_mul(readers));
    let ends = job.stop.is_some() || job.startup.mode == StartupMode::SnapshotOnly;
    if env.choice("job.mode", &[("STREAMING", false), ("BATCH", true)])? == Some(true) && !ends {
        let why = "is BATCH, and the job would follow the log without end; use STREAMING, or set \
                   the source's stop.mode";
        return Err(env.fault("job.mode", why));
    }
    Ok(())
}
