//! A snapshot's fast paths, which must not change its result.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    job::Job,
    mysql::{Flavor, MySql},
    workload::numbers,
};

use crate::{Lab, Suite, shop::under_traffic, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite:
        load_data_is_used_and_its_warnings_do_not_pass,
        plain_indexes_are_built_after_the_rows,
        integer_keys_are_cut_through_runs_gaps_and_the_ends_of_their_range,
        only_sparse_integer_keys_are_counted_off,
        unique_values_that_move_between_chunks_arrive_in_postgres,
    );
}

fn statements(server: &MySql, pattern: &str) -> Result<Vec<String>> {
    let query = format!(
        "SELECT CONVERT(argument USING latin1) FROM mysql.general_log WHERE argument LIKE \
         '{pattern}'"
    );
    Ok(server.rows(&query)?.concat())
}

fn logging_sink() -> Result<MySql> {
    MySql::sink(
        Flavor::MySql84,
        &[
            "--local-infile=ON",
            "--general-log=ON",
            "--log-output=TABLE",
        ],
    )
}

fn load_data_is_used_and_its_warnings_do_not_pass(lab: &Lab) -> Result<()> {
    let (pair, sink) = (lab.pair()?, logging_sink()?);
    let (schema, table) = (&pair.schema, "CREATE TABLE t (id INT PRIMARY KEY, v TEXT)");
    let rows = r"(1, '\\N'), (2, NULL), (3, 'a\tb\nc\\')";
    pair.run(&format!(
        "{table}; INSERT INTO t VALUES {rows}; CREATE TABLE u AS SELECT * FROM t"
    ))?;
    sink.run(&format!(
        "CREATE DATABASE {schema}; USE {schema}; {table}; ALTER TABLE t ADD CONSTRAINT few CHECK \
         (id < 3)"
    ))?;
    let mut job = Job::new(&*pair.source, &sink, schema)?;
    job.start()?;
    job.until_logged("Check constraint 'few' is violated")?;
    ensure!(
        sink.value(&format!("SELECT COUNT(*) FROM {schema}.t"))? == "0",
        "part of the chunk was kept"
    );
    sink.run(&format!("ALTER TABLE {schema}.t DROP CHECK few"))?;
    job.converge()?;
    ensure!(
        statements(&sink, "LOAD DATA%`u`%")?.len() == 1
            && statements(&sink, "INSERT INTO `s____`.`u`%")?.is_empty()
    );
    Ok(())
}

fn plain_indexes_are_built_after_the_rows(lab: &Lab) -> Result<()> {
    let (pair, sink) = (lab.pair()?, logging_sink()?);
    let schema = &pair.schema;
    pair.run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, serial INT AUTO_INCREMENT, code INT, a INT, b \
         CHAR(9), KEY (serial), KEY (code),
           KEY late (a DESC, b(3)) COMMENT 'it''s late' INVISIBLE);
         INSERT INTO t SELECT n, n, n, n, n FROM {};
         CREATE TABLE theirs LIKE t; INSERT INTO theirs SELECT * FROM t; ANALYZE TABLE t, theirs;
         SET restrict_fk_on_non_standard_key = OFF; CREATE TABLE u (code INT, FOREIGN KEY (code) \
         REFERENCES t (code))",
        numbers(20_000)
    ))?;
    let theirs = "theirs (id INT PRIMARY KEY, serial INT, code INT, a INT, b CHAR(9))";
    sink.run(&format!(
        "SET GLOBAL restrict_fk_on_non_standard_key = OFF; CREATE DATABASE {schema}; CREATE TABLE \
         {schema}.{theirs}"
    ))?;
    let mut job = Job::new(&*pair.source, &sink, schema)?
        .with(json!({"source": {"startup": {"mode": "SnapshotOnly"}}}));
    job.start()?;
    ensure!(job.wait()? == 0, "{}", job.log());
    let show = format!("SHOW CREATE TABLE {schema}.t");
    ensure!(
        sink.rows(&show)? == pair.source.rows(&show)?,
        "{:?}",
        sink.rows(&show)?
    );
    let added = statements(&sink, "ALTER TABLE%")?;
    ensure!(
        added.len() == 1
            && added[0].contains("`t` ADD KEY `late`")
            && added[0].matches("ADD").count() == 1,
        "{added:?}"
    );
    Ok(())
}

/// A second unique key is built after the rows, when two chunks may have given one value to two rows.
fn unique_values_that_move_between_chunks_arrive_in_postgres(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("pg-sink-18")?);
    let setup = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT UNIQUE); INSERT INTO t SELECT n, n FROM {}; ANALYZE TABLE t",
        numbers(20_000)
    );
    let mut job = lab.job(&*source, &*sink, &setup)?;
    job.spec["limits"] = json!({"sourceRowsPerSecond": 10_000});
    let schema = job.schema.clone();
    let hand_on = |number: u32| {
        let (early, late) = (1 + number, 20_000 - number);
        source.within(
            &schema,
            &format!(
                "UPDATE t SET v = -v WHERE id = {early}; UPDATE t SET v = {early} WHERE id = {late}"
            ),
        )
    };
    under_traffic(hand_on, |_| {
        job.start()?;
        job.until_snapshotted("t")
    })?;
    job.mirror()?;
    let keys = format!(
        "SELECT count(*) FROM pg_index WHERE indrelid = '{schema}.t'::regclass AND indisunique"
    );
    job.until_sink_has(&keys, "2")?;
    job.ensure_no_snapshot_repeated()
}

/// A chunk has about 8,000 of these rows.
fn integer_keys_are_cut_through_runs_gaps_and_the_ends_of_their_range(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let (some, body) = (numbers(9000), "REPEAT('x', 1000)");
    pair.run(&format!(
        "CREATE TABLE low (id BIGINT PRIMARY KEY, body TEXT);
         INSERT INTO low SELECT -9223372036854775808 + CAST(n AS SIGNED), {body} FROM {some};
         INSERT INTO low SELECT n * 1000003, {body} FROM {some};
         CREATE TABLE high (id BIGINT UNSIGNED, body TEXT, PRIMARY KEY (id DESC));
         INSERT INTO high SELECT 18446744073709551615 - n + 1, {body} FROM {some}"
    ))?;
    let mut job = pair.job()?;
    job.start()?;
    job.converge()?;
    job.says("verify", 0, &["the sink equals the source"])
        .map(drop)
}

fn only_sparse_integer_keys_are_counted_off(lab: &Lab) -> Result<()> {
    let source = MySql::source(Flavor::MySql84, &["--general-log=ON", "--log-output=TABLE"])?;
    let sink = lab.server("sink")?;
    let setup = format!(
        "CREATE TABLE dense (id INT PRIMARY KEY, body TEXT); CREATE TABLE sparse LIKE dense;
         INSERT INTO dense SELECT n, REPEAT('x', 1000) FROM {};
         INSERT INTO sparse SELECT 10 * id, body FROM dense",
        numbers(9000)
    );
    let mut job = lab.job(&source, &*sink, &setup)?;
    job.start()?;
    job.converge()?;
    let counts_off = |table| statements(&source, &format!("SELECT %`{table}`% LIMIT ____, 1"));
    let (of_dense, of_sparse) = (counts_off("dense")?, counts_off("sparse")?);
    ensure!(
        of_dense.is_empty() && !of_sparse.is_empty(),
        "{of_dense:?}, {of_sparse:?}"
    );
    let chunks = statements(&source, "SELECT `id`, `body` FROM %`dense` WHERE %")?;
    ensure!(chunks.len() == 2, "{chunks:?}");
    Ok(())
}
