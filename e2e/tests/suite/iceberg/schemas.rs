//! Columns that evolve by field id, and changes that take a new snapshot.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    iceberg::{
        Reader,
        Storage::{Catalog, Folder},
    },
    server::cells,
};

use super::{
    LakeJob, MYSQL, POSTGRES, TABLES, begin, finish, follow, lake_test, table, until_equal, write,
};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, columns_evolve_by_field_id,
        Sample: [(MYSQL, Catalog, 2), (POSTGRES, Folder, 3)],
        Full: [(MYSQL, Folder, 3), (POSTGRES, Catalog, 2)],
    );
    lake_test!(suite, any_other_change_is_one_commit,
        Sample: [(MYSQL, Catalog, 3)],
        Full: [(POSTGRES, Folder, 2)],
    );
    lake_test!(suite, values_that_an_alter_coerces_are_followed,
        Sample: [(MYSQL, Folder, 2)],
        Full: [("mariadb-11.8", Folder, 3)],
    );
    lake_test!(suite, a_name_that_is_used_again_misleads_no_filter, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, lenient_gives_old_rows_the_default_and_says_what_stays, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, a_table_that_goes_is_emptied_and_keeps_its_history,
        Sample: [(MYSQL, Folder, 2)],
        Full: [(POSTGRES, Catalog, 3)],
    );
}

fn columns_evolve_by_field_id(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, note VARCHAR(9), n INT, price DECIMAL(6,2), gone INT);
         INSERT INTO t VALUES (1, 'a', 1, 1.25, 1), (2, 'b', 2, 2.5, 2), (3, 'c', 3, NULL, 3)",
    )?;
    let t = table(job, "t");
    let (note, gone) = (t.field("note")?, t.field("gone")?);
    for change in [
        // With no row after it. chdb knows nothing of format 3's initial-default.
        "ALTER TABLE t ADD COLUMN flag INT NOT NULL DEFAULT 7, ADD COLUMN tag VARCHAR(9) DEFAULT 'it''s'",
        "UPDATE t SET tag = NULL, flag = 8 WHERE id = 1",
        "ALTER TABLE t ADD COLUMN due DATE; UPDATE t SET due = '2024-02-29' WHERE id = 1",
        "ALTER TABLE t RENAME COLUMN note TO remark",
        "ALTER TABLE t DROP COLUMN gone",
        "ALTER TABLE t ADD COLUMN gone INT; UPDATE t SET gone = 9 WHERE id = 2",
    ] {
        follow(job, change)?;
    }
    ensure!(t.field("remark")? == note, "{}", t.metadata()?);
    ensure!(t.field("gone")?.id != gone.id, "{}", t.metadata()?);
    job.ensure_no_snapshot_repeated()?;

    for (column, to, kind, value) in [
        ("price", "DECIMAL(20,2)", "decimal(20,2)", "123456789012.5"),
        ("n", "BIGINT", "long", "5000000000"),
        ("id", "BIGINT", "long", "6000000000"),
    ] {
        let before = t.field(column)?;
        write(job, &job.source.retype("t", column, to))?;
        follow(
            job,
            &format!("UPDATE t SET {column} = {value} WHERE id = 3"),
        )?;
        let after = t.field(column)?;
        ensure!(
            after.id == before.id && after.kind == kind,
            "{column} was {before:?}, and is {after:?}"
        );
    }
    // Its key is found in a file that has the narrow type.
    follow(job, "DELETE FROM t WHERE id = 2")?;
    // PostgreSQL rewrites a table to widen an integer, which the job cannot tell from new values.
    if job.source.kind() == "mysql" {
        job.ensure_no_snapshot_repeated()?;
    }
    Ok(())
}

fn any_other_change_is_one_commit(job: &mut LakeJob<'_>) -> Result<()> {
    begin(job, TABLES)?;
    let t = table(job, "t");
    let (before, first) = (t.commits()?, t.last_snapshot()?);
    write(job, &job.source.retype("t", "v", "VARCHAR(20)"))?;
    job.until("the new type", |_| {
        let field = t.field("v")?;
        ensure!(field.kind == "string", "it is {field:?}");
        Ok(())
    })?;
    // The type came with the rows.
    let rows = t.rows(Reader::PyIceberg)?;
    ensure!(
        rows.len() == 3 && rows.iter().all(|row| row.get("v") == row.get("id")),
        "{rows:?}"
    );
    until_equal(job)?;
    job.settle()?;
    ensure!(t.commits()? == before + 1, "{:?}", t.snapshots()?);
    ensure!(t.rows_at(&first)?.len() == 3, "the history is lost");
    follow(job, "UPDATE t SET v = 'text' WHERE id = 1")
}

fn a_table_that_goes_is_emptied_and_keeps_its_history(job: &mut LakeJob<'_>) -> Result<()> {
    begin(job, TABLES)?;
    let (t, heap) = (table(job, "t"), table(job, "heap"));
    let (of_t, of_heap) = (t.last_snapshot()?, heap.last_snapshot()?);
    follow(job, "ALTER TABLE t RENAME TO u; DROP TABLE heap")?;
    ensure!(t.rows_at(&of_t)?.len() == 3 && heap.rows_at(&of_heap)?.len() == 2);
    follow(
        job,
        "CREATE TABLE t (code VARCHAR(5) PRIMARY KEY, v DATE);
         INSERT INTO t VALUES ('a', '2024-02-29'); DELETE FROM u WHERE id = 1",
    )
}

fn values_that_an_alter_coerces_are_followed(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, price DECIMAL(5,2), body TINYTEXT CHARSET latin1, safe INT);
         INSERT INTO t VALUES (1, NULL, -1, REPEAT(_latin1 x'e9', 255), 1)",
    )?;
    follow(
        job,
        "ALTER TABLE t MODIFY safe INT NOT NULL; UPDATE t SET safe = 2",
    )?;
    job.ensure_no_snapshot_repeated()?;
    for change in [
        "n INT NOT NULL",
        "price DECIMAL(5,2) UNSIGNED",
        "body TINYTEXT CHARSET utf8mb4",
    ] {
        follow(
            job,
            &format!("SET sql_mode = ''; ALTER TABLE t MODIFY {change}"),
        )?;
        job.settle()?;
    }
    Ok(())
}

fn a_name_that_is_used_again_misleads_no_filter(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 1, 100)",
    )?;
    for (changes, condition) in [
        (["DROP a", "RENAME COLUMN b TO a"], "a = 100"),
        (["RENAME COLUMN a TO c", "ADD a INT"], "a IS NULL"),
    ] {
        for change in changes {
            follow(job, &format!("ALTER TABLE t {change}"))?;
        }
        let t = table(job, "t");
        job.until("the column", |_| t.field("a").map(drop))?;
        for reader in Reader::ALL {
            let found = t.rows_where(reader, condition)?;
            ensure!(found.len() == 1, "{reader:?} has {found:?} for {condition}");
        }
    }
    finish(job)
}

fn lenient_gives_old_rows_the_default_and_says_what_stays(job: &mut LakeJob<'_>) -> Result<()> {
    job.spec["schemaChanges"] = json!({"policy": "Lenient"});
    begin(
        job,
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, NULL)",
    )?;
    follow(job, "ALTER TABLE t ADD z INT NOT NULL DEFAULT 4")?;
    write(
        job,
        "SET sql_mode = ''; ALTER TABLE t MODIFY v INT NOT NULL",
    )?;
    write(job, "ALTER TABLE t RENAME COLUMN z TO y")?;
    job.until_status("what was withheld", |status| {
        let text = status.to_string();
        text.contains("values of v that the ALTER may have coerced")
            && text.contains("the column z stays in the sink")
    })?;
    let t = table(job, "t");
    job.until("the new column", |_| t.field("y").map(drop))?;
    let rows = t.rows(Reader::PyIceberg)?;
    ensure!(rows == [cells(&json!({"id": 1, "z": 4}))], "{rows:?}");
    Ok(())
}
