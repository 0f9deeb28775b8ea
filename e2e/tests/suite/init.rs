//! First use: `tailrace init`, `completions` and `schema`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tailrace_crds::{manifest::Manifests, yaml};
use tailrace_e2e::{
    database::{Database, ensure_same},
    eventually,
    job::{merge, program},
    mysql::PASSWORD,
    process::{self, Process},
    repository,
    terminal::Terminal,
};
use tempfile::TempDir;

use crate::{Lab, Suite, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite:
        two_urls_give_a_copy_from_mysql_to_postgres,
        two_urls_give_a_copy_from_postgres_to_mysql,
        two_urls_give_iceberg_tables_in_a_folder,
        the_printed_grants_suffice_from_mysql_to_postgres,
        the_printed_grants_suffice_from_postgres_to_mysql,
        one_server_may_be_on_both_sides,
        tls_is_not_weakened_for_another_host,
        a_person_is_asked_for_what_is_missing,
        bad_urls_are_refused_and_never_shown,
        completions_offer_the_commands,
        the_schema_takes_what_run_takes,
    );
}

const FILES: [&str; 2] = ["job.yaml", "job.secret.yaml"];
const TABLES: &str = "CREATE TABLE orders (id INT PRIMARY KEY, note VARCHAR(20));
                      CREATE TABLE heap (n INT);
                      INSERT INTO orders VALUES (1, 'one'), (2, NULL);
                      INSERT INTO heap VALUES (7), (7)";
/// It is 127.0.0.1, in a form that `init` takes for another host.
const FAR_HOST: &str = "[::ffff:127.0.0.1]";

/// The password is not escaped, though it has `@`, `:`, `/` and `#`.
fn url(scheme: &str, user: &str, port: u16, path: &str) -> String {
    format!("{scheme}://{user}:{PASSWORD}@127.0.0.1:{port}/{path}")
}

/// A newcomer's working directory.
struct Folder(TempDir);

impl Folder {
    fn new() -> Result<Self> {
        Ok(Self(TempDir::new()?))
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(self.0.path())
            .env_remove("TAILRACE_SOURCE_URL")
            .env_remove("TAILRACE_SINK_URL");
        command
    }

    /// Fails unless the command exits with `code`, and prints all of `words` and no password.
    fn says(&self, arguments: &[&str], code: i32, words: &[&str]) -> Result<String> {
        let output = self.command(program()).args(arguments).output()?;
        let found = process::exit_code(output.status);
        let said = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(
            found == code && words.iter().all(|word| said.contains(word)),
            "expected {code} and {words:?}, got {found}:\n{said}"
        );
        ensure_no_password(&said)?;
        Ok(said)
    }

    fn ensure_no_job(&self) -> Result<()> {
        for name in FILES {
            ensure!(!self.file(name).exists(), "{name} was written");
        }
        Ok(())
    }

    fn spec(&self) -> Result<Value> {
        let text = fs::read_to_string(self.file(FILES[0]))?;
        ensure_no_password(&text)?;
        Ok(documents(text.as_bytes())?[0]["spec"].clone())
    }

    /// Checks and runs the job as it was written, through a snapshot and a later change.
    fn copy(
        &self,
        source: &dyn Database,
        schema: &str,
        sink: &dyn Database,
        target: &str,
    ) -> Result<()> {
        self.says(&["check", FILES[0], FILES[1]], 0, &[])?;
        let mut command = self.command(program());
        let mut run = Process::spawn(command.arg("run").args(FILES), &self.file("log"))?;
        let mut until_equal = || {
            let wanted = source.tables(schema)?;
            eventually("an equal copy", || {
                run.ensure_running()?;
                ensure_same(&wanted, &sink.tables(target)?)
            })
        };
        until_equal()?;
        source.within(schema, "UPDATE orders SET note = 'later' WHERE id = 2")?;
        until_equal()?;
        run.terminate()?;
        ensure!(run.wait()? == 0, "{}", process::tail(&self.file("log")));
        Ok(())
    }
}

/// Nor any part of it that a careless reading would take for a host or a path.
fn ensure_no_password(text: &str) -> Result<()> {
    for part in ["p@ss", "p%40ss", "ss:w", "rd#1"] {
        ensure!(!text.contains(part), "a password shows:\n{text}");
    }
    Ok(())
}

fn documents(bytes: &[u8]) -> Result<Vec<Value>> {
    yaml::documents(bytes).map_err(|why| anyhow!(why))
}

fn new_schema(lab: &Lab, source: &dyn Database) -> Result<String> {
    let schema = lab.schema();
    source.create_schema(&schema)?;
    source.within(&schema, TABLES)?;
    Ok(schema)
}

/// The block of SQL for one server, with its heading, as a person would paste it.
fn block<'a>(said: &'a str, side: &str) -> Result<&'a str> {
    let heading = format!("-- As an administrator of the {side}");
    let block = said.split("\n\n").find(|text| text.starts_with(&heading));
    block.with_context(|| format!("no SQL for the {side}:\n{said}"))
}

fn two_urls_give_a_copy_from_mysql_to_postgres(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let schema = new_schema(lab, &*source)?;
    source.run(&format!("ANALYZE TABLE {schema}.orders"))?;
    let from = url("mysql", "cdc", source.port, &schema);
    let to = url("postgres", "cdc", sink.port, "shop");
    let folder = Folder::new()?;

    folder.says(
        &["init", &from, &to, "--table", "ordres"],
        2,
        &["matches no table"],
    )?;
    folder.ensure_no_job()?;

    let next = "tailrace run job.yaml job.secret.yaml";
    let words = ["no key", "certificate is not checked", "with no TLS", next];
    let said = folder.says(&["init", &from, &to], 0, &words)?;
    let orders = format!("{schema}.orders");
    let row = said.lines().find(|line| line.starts_with(&orders));
    let cells: Vec<_> = row.context(said.clone())?.split_whitespace().collect();
    ensure!(
        cells == [orders.as_str(), "2", "16.00", "KiB", orders.as_str()],
        "{said}"
    );
    let spec = folder.spec()?;
    ensure!(
        spec["source"]["mysql"]["tls"]["mode"] == "Require",
        "{spec}"
    );
    let mode = fs::metadata(folder.file(FILES[1]))?.permissions().mode();
    ensure!(mode & 0o777 == 0o600, "the Secret has the mode {mode:o}");

    folder.says(&["init", &from, &to], 0, &["Kept job.yaml", next])?;
    folder.says(&["init", &from, &to, "--table", "orders"], 2, &["--force"])?;
    ensure!(folder.spec()? == spec, "the job was replaced");
    folder.copy(&*source, &schema, &*sink, &schema)?;

    let again = ["init", &from, &to, "--name", "again", "--force"];
    folder.says(&again, 1, &["its target has rows", "Wrote job.yaml"])?;
    Ok(())
}

fn two_urls_give_a_copy_from_postgres_to_mysql(lab: &Lab) -> Result<()> {
    let (server, sink) = (lab.postgres("pg-18")?, lab.server("sink")?);
    let database = lab.schema();
    let source = server.database(&database, "")?;
    let (schema, other) = (new_schema(lab, &source)?, new_schema(lab, &source)?);
    let from = format!(
        "jdbc:postgresql://localhost:{}/{database}?user=cdc&password=p%40ss%3Aw%2Frd%231&loginTimeout=5",
        source.port
    );
    let to = url("mysql", "cdc", sink.port, &database);
    let folder = Folder::new()?;

    let prefixed = format!("{database}.{other}_orders");
    let words = [
        prefixed.as_str(),
        "REPLICA IDENTITY FULL",
        "parameter 3",
        "4 table(s)",
    ];
    folder.says(&["init", &from, &to, "-o", "both.yaml"], 0, &words)?;

    source.run(&format!("DROP SCHEMA {other} CASCADE"))?;
    folder.says(&["init", &from, &to], 0, &["2 table(s)", "KiB"])?;
    folder.copy(&source, &schema, &*sink, &database)?;
    source.drop_database()
}

/// The account sees no table at first, and one round of grants must still be enough.
fn two_urls_give_iceberg_tables_in_a_folder(lab: &Lab) -> Result<()> {
    let source = lab.server("8.4")?;
    let schema = new_schema(lab, &*source)?;
    let folder = Folder::new()?;
    let from = url("mysql", "cdc", source.port, &schema);
    let to = format!("iceberg+file://{}", folder.file("lake").display());
    folder.says(&["init", &from, &to], 0, &["Wrote job.yaml"])?;

    let mut job = documents(&fs::read(folder.file(FILES[0]))?)?.remove(0);
    job["spec"]["source"]["startup"] = json!({"mode": "SnapshotOnly"});
    fs::write(folder.file(FILES[0]), job.to_string())?;
    folder.says(&["run", FILES[0], FILES[1]], 0, &[])?;
    let hint = format!("lake/{schema}/orders/metadata/version-hint.text");
    ensure!(folder.file(&hint).exists(), "there is no {hint}");
    folder.says(&["verify", FILES[0], FILES[1]], 0, &[])?;
    Ok(())
}

fn the_printed_grants_suffice_from_mysql_to_postgres(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let schema = new_schema(lab, &*source)?;
    let (user, database) = (format!("New'{schema}"), lab.schema());
    let sink = sink.database(&database, "")?;
    source.run(&format!(
        "SET sql_log_bin = 0; CREATE USER `{user}` IDENTIFIED BY '{PASSWORD}'"
    ))?;
    sink.run(&format!(
        "CREATE ROLE \"{user}\" LOGIN PASSWORD '{PASSWORD}'"
    ))?;
    sink.create_schema(&schema)?;
    let from = url("mysql", &user, source.port, &schema);
    let to = url("postgresql", &user, sink.port, &database);
    let folder = Folder::new()?;

    let said = folder.says(&["init", &from, &to], 1, &["tailrace check job.yaml"])?;
    source.run(&format!(
        "SET sql_log_bin = 0;\n{}",
        block(&said, "source")?
    ))?;
    sink.run(block(&said, "sink")?)?;
    folder.says(&["init", &from, &to], 0, &["Kept job.yaml"])?;
    folder.copy(&*source, &schema, &sink, &schema)
}

fn the_printed_grants_suffice_from_postgres_to_mysql(lab: &Lab) -> Result<()> {
    let (server, sink) = (lab.postgres("pg-18")?, lab.server("sink")?);
    let database = lab.schema();
    let source = server.database(&database, "")?;
    let schema = new_schema(lab, &source)?;
    let user = format!("New'{schema}");
    source.run(&format!(
        "CREATE ROLE \"{user}\" LOGIN PASSWORD '{PASSWORD}'; ALTER TABLE {schema}.heap OWNER TO postgres"
    ))?;
    sink.run(&format!("CREATE USER `{user}` IDENTIFIED BY '{PASSWORD}'"))?;
    let from = url("postgres", &user, source.port, &database);
    let to = url("mariadb", &user, sink.port, "");
    let folder = Folder::new()?;

    let said = folder.says(&["init", &from, &to], 1, &["2 table(s)"])?;
    source.run(block(&said, "source")?)?;
    sink.run(block(&said, "sink")?)?;
    let is_superuser = format!("SELECT pg_has_role($${user}$$, 'postgres', 'MEMBER')");
    ensure!(source.value(&is_superuser)? == "f", "{said}");
    folder.copy(&source, &schema, &*sink, &schema)?;
    source.drop_database()
}

fn one_server_may_be_on_both_sides(lab: &Lab) -> Result<()> {
    let database = lab.schema();
    let server = lab.postgres("pg-18")?;
    let both = server.database(&database, "")?;
    let schema = new_schema(lab, &both)?;
    let from = url("postgres", "cdc", both.port, &database);
    let folder = Folder::new()?;
    folder.says(&["init", &from, &from], 2, &["one server", "schema=NAME"])?;
    folder.ensure_no_job()?;
    folder.says(
        &["init", &from, &format!("{from}?schema=mirror")],
        0,
        &["mirror.orders"],
    )?;
    folder.copy(&both, &schema, &both, "mirror")?;
    folder.says(&["check", FILES[0], FILES[1]], 0, &["2 table(s)"])?;
    both.drop_database()
}

fn tls_is_not_weakened_for_another_host(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let schema = new_schema(lab, &*source)?;
    let from = url("mysql", "cdc", source.port, &schema).replace("127.0.0.1", FAR_HOST);
    let to = url("postgres", "cdc", sink.port, "shop").replace("127.0.0.1", FAR_HOST);
    let folder = Folder::new()?;
    folder.says(
        &["init", &from, &to],
        1,
        &["TLS with the source", "sslrootcert=FILE"],
    )?;
    let from = format!("{from}?ssl-mode=REQUIRED");
    folder.says(
        &["init", &from, &to],
        1,
        &["does not offer TLS", "sslmode=disable"],
    )?;
    folder.ensure_no_job()?;

    let authority = source.folder.path().join("data/ca.pem");
    let from = format!("{from}&ssl-ca={}", authority.display());
    folder.says(
        &["init", &from, &format!("{to}?sslmode=prefer")],
        0,
        &["with verified TLS"],
    )?;
    let spec = folder.spec()?;
    ensure!(
        spec["source"]["mysql"]["tls"]["mode"] == "VerifyCA",
        "{spec}"
    );
    ensure!(
        spec["sink"]["postgres"]["tls"]["mode"] == "Disable",
        "{spec}"
    );
    folder.says(&["check", FILES[0], FILES[1]], 0, &[])?;
    Ok(())
}

fn a_person_is_asked_for_what_is_missing(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let schema = new_schema(lab, &*source)?;
    let folder = Folder::new()?;
    let mut command = folder.command("sh");
    command
        .args(["-c", "tty > tty && exec \"$0\" init"])
        .arg(program());
    let mut terminal = Terminal::start(&mut command)?;
    let answer = |terminal: &mut Terminal, question: &str, text: &str| -> Result<()> {
        terminal.until_shown(question)?;
        // A password's prompt is shown before it hides keys, and it then drops those typed so far.
        let line = fs::read_to_string(folder.file("tty"))?;
        eventually("the prompt to take keys", || {
            let settings = process::output(Command::new("stty").args(["-a", "-F", line.trim()]))?;
            ensure!(
                settings.split_whitespace().any(|word| word == "-echo"),
                "{settings}"
            );
            Ok(())
        })?;
        terminal.type_keys(&format!("{text}\r"))
    };

    answer(&mut terminal, "URL of the source", "oracle://db")?;
    let from = format!("mysql://cdc@127.0.0.1:{}", source.port);
    answer(&mut terminal, "must begin with", &from)?;
    answer(&mut terminal, "Password on the source", "mistyped")?;
    answer(&mut terminal, "Database to copy", &schema)?;
    let to = format!("postgres://{FAR_HOST}:{}/shop", sink.port);
    answer(&mut terminal, "URL of the sink", &to)?;
    answer(&mut terminal, "User on the sink", "cdc")?;
    answer(&mut terminal, "Password on the sink", PASSWORD)?;
    answer(&mut terminal, "its password and its TLS settings", PASSWORD)?;
    answer(&mut terminal, "TLS for the sink", "disable")?;
    let status = terminal.wait()?;
    let shown = terminal.transcript();
    ensure!(
        status.success() && !shown.contains("mistyped"),
        "{status}:\n{shown}"
    );
    ensure_no_password(&shown)?;
    folder.copy(&*source, &schema, &*sink, &schema)
}

/// Each is refused before anything is connected to.
fn bad_urls_are_refused_and_never_shown(_: &Lab) -> Result<()> {
    let folder = Folder::new()?;
    let port = process::free_port()?;
    let (from, to) = (
        url("mysql", "cdc", port, "shop"),
        url("postgres", "cdc", port, "shop"),
    );
    let oracle = url("oracle", "cdc", port, "shop");
    let no_database = url("postgres", "cdc", port, "");
    let no_host = format!("mysql://cdc:{PASSWORD}");
    let bad_mode = format!("{to}?sslmode=yes");
    let no_file = format!("{to}?sslrootcert=absent.pem");
    let cases: [(&[&str], &str); 12] = [
        (&[], "the source's URL is missing"),
        (&[&from], "the sink's URL is missing"),
        (&[&from, &to, &to], "takes two URLs"),
        (&[&oracle, &to], "the source's URL must begin with"),
        (&[&no_host, &to], "the source's URL must be like"),
        (&[&from, &no_database], "the sink's URL needs a database"),
        (&[&from, &bad_mode], "the parameter sslmode"),
        (&[&from, &no_file], "cannot read absent.pem"),
        (&[&from, &to, "--table", &to], "was given a URL"),
        (&[&from, &to, "--table", "a.b.c"], "--table: the pattern"),
        (&[&from, &to, "--name", "My Job"], "metadata.name"),
        (&[&from, &to, "-o", "absent/job.yaml"], "no folder absent"),
    ];
    for (arguments, words) in cases {
        folder.says(&[&["init"][..], arguments].concat(), 2, &[words])?;
    }
    folder.ensure_no_job()
}

fn completions_offer_the_commands(_: &Lab) -> Result<()> {
    let script = "eval \"$(\"$0\" completions bash)\"; COMP_WORDS=(tailrace init --ta); COMP_CWORD=2; \
                  _tailrace tailrace --ta init; echo \"${COMPREPLY[@]}\"";
    let offered = process::output(Command::new("bash").args(["-c", script]).arg(program()))?;
    ensure!(offered == "--table\n", "bash offers {offered:?}");
    let folder = Folder::new()?;
    folder.says(&["completions", "zsh"], 0, &["#compdef tailrace", "verify"])?;
    folder.says(&["completions", "csh"], 2, &["bash", "fish"])?;
    Ok(())
}

fn the_schema_takes_what_run_takes(_: &Lab) -> Result<()> {
    const NAME: &str = "file:///cdcjob.schema.json";
    let printed = process::output(Command::new(program()).arg("schema"))?;
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler
        .add_resource(NAME, serde_json::from_str(&printed)?)
        .map_err(|error| anyhow!("{error:#}"))?;
    let schema = compiler
        .compile(NAME, &mut schemas)
        .map_err(|error| anyhow!("{error:#}"))?;
    let validate = |document: &Value| -> Result<()> {
        schemas
            .validate(document, schema)
            .map_err(|error| anyhow!("{error:#}"))
    };

    let examples = repository().join("manifests/examples");
    for entry in fs::read_dir(&examples)? {
        let path = entry?.path();
        for document in documents(&fs::read(&path)?)? {
            validate(&document).with_context(|| path.display().to_string())?;
        }
    }

    let local = documents(&fs::read(examples.join("local.yaml"))?)?.remove(0);
    let patched = |patch: Value| {
        let mut job = local.clone();
        merge(&mut job, patch);
        job
    };
    let misspelt = patched(json!({"spec": {"source": {"mysql": {"prot": 3306}}}}));
    let mut with_nulls = local.clone();
    with_nulls["spec"]["routes"] = Value::Null;
    with_nulls["spec"]["sink"]["existingRows"] = Value::Null;
    for (document, is_valid) in [
        (with_nulls, true),
        (patched(json!({"spec": {"suspend": "no"}})), true),
        (
            patched(json!({"spec": {"podTemplate": {"spec": {"hostname": "a"}}}})),
            true,
        ),
        (patched(json!({"status": {"phase": "Streaming"}})), true),
        (
            json!({"apiVersion": "v1", "kind": "List", "items": [local]}),
            true,
        ),
        (
            json!({"apiVersion": "v1", "kind": "List", "items": [misspelt]}),
            false,
        ),
        (misspelt, false),
        (patched(json!({"kind": "CdcJobs"})), false),
        (patched(json!({"sepc": {"workers": 1}})), false),
        (patched(json!({"spec": {"sink": null}})), false),
        (patched(json!({"spec": {"suspend": "maybe"}})), false),
        (patched(json!({"spec": {"workers": 0}})), false),
        (
            patched(json!({"spec": {"sink": {"delivery": "Twice"}}})),
            false,
        ),
        (
            patched(json!({"spec": {"sink": {"mysql": {"password": "plain"}}}})),
            false,
        ),
    ] {
        let loaded = Manifests::default().add_file("job.json", document.to_string().as_bytes());
        let validated = validate(&document);
        ensure!(
            validated.is_ok() == is_valid && loaded.is_ok() == is_valid,
            "{document}\nthe schema says {validated:?}, and run {loaded:?}"
        );
    }
    Ok(())
}
