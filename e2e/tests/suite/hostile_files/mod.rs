//! Job files that are oversized or malformed. Each is accepted or refused with little time and
//! memory, with a short message and no secret.
//!
//! The limits here are for a debug build, and so only guard against blow-ups. With
//! `TAILRACE_HOSTILE_FILES` set, the files are kept in that folder, as `<name>.<command>`.

mod imports;

use std::{
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::job::program;

use self::Outcome::{Accepted, Refused};
use crate::{Lab, Suite, tests};

/// Seconds of CPU, and KiB of data, which counts the stacks that are reserved and never used.
const LIMITS: &str = "ulimit -t 30 && ulimit -d 786432";
const MAX_MESSAGE_BYTES: usize = 12 << 10;
const PASSWORD: &str = "hunter2";
const NUMERIC_PASSWORD: &str = "8675309";

pub fn add(suite: &mut Suite) {
    tests!(suite:
        yaml_and_json,
        patterns,
        transforms,
        secrets,
        every_command_refuses_a_pipe_that_never_ends,
    );
    imports::add(suite);
}

#[derive(Clone, Copy)]
enum Outcome {
    Accepted,
    /// With words of the message.
    Refused(&'static str),
}

/// A file's name, its text, and what must come of it.
type Case = (&'static str, String, Outcome);

fn limited(arguments: &[&str], file: &Path, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("{LIMITS} && exec \"$@\""), "sh"])
        .arg(program())
        .args(arguments)
        .arg(file)
        .current_dir(folder)
        .env("TOKIO_WORKER_THREADS", "2")
        .env("_RJEM_MALLOC_CONF", "narenas:2");
    command
}

fn judge(output: &Output, outcome: Outcome) -> Result<()> {
    let message = String::from_utf8_lossy(&output.stderr);
    ensure!(
        message.len() <= MAX_MESSAGE_BYTES,
        "{} bytes of message",
        message.len()
    );
    let (code, words) = match outcome {
        Accepted => (0, ""),
        Refused(words) => (2, words),
    };
    ensure!(
        output.status.code() == Some(code) && message.contains(words),
        "expected exit code {code} and {words:?}, got {}: {message}",
        output.status
    );
    ensure!(
        !message.contains(PASSWORD) && !message.contains(NUMERIC_PASSWORD),
        "a secret in {message}"
    );
    ensure!(
        !message.contains(|c: char| c.is_control() && c != '\n'),
        "a control in {message:?}"
    );
    Ok(())
}

/// Reports every case that fails.
fn try_all(arguments: &[&str], cases: Vec<Case>) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let kept = std::env::var_os("TAILRACE_HOSTILE_FILES").map(PathBuf::from);
    let folder = std::path::absolute(kept.as_deref().unwrap_or(scratch.path()))?;
    std::fs::create_dir_all(&folder)?;
    let mut failures = Vec::new();
    for (name, text, outcome) in cases {
        let file = folder.join(format!("{name}.{}", arguments[0]));
        std::fs::write(&file, text)?;
        let output = limited(arguments, &file, scratch.path()).output()?;
        if let Err(error) = judge(&output, outcome) {
            failures.push(format!("{name}: {error}"));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn check(cases: Vec<Case>) -> Result<()> {
    try_all(&["check", "--offline"], cases)
}

/// The text so many times, with its number in place of each `#`.
fn numbered(count: usize, text: &str) -> Vec<String> {
    (0..count)
        .map(|number| text.replace('#', &number.to_string()))
        .collect()
}

fn joined(count: usize, text: &str, separator: &str) -> String {
    numbered(count, text).join(separator)
}

const JOB: &str = "\
apiVersion: tailrace.dev/v1alpha1
kind: CdcJob
metadata: {name: shop}
spec:
  source:
    mysql: {host: 127.0.0.1, port: 1, user: cdc, password: {secretKeyRef: {name: db, key: key}}}
    tables: [shop.*]
  sink: {stdout: {}}
";

fn with_tables(tables: &[String]) -> String {
    JOB.replace("[shop.*]", &json!(tables).to_string())
}

fn with_pattern(pattern: impl Into<String>) -> String {
    with_tables(&[pattern.into()])
}

fn with(field: &str, value: Value) -> String {
    format!("{JOB}  {field}: {value}\n")
}

fn with_conditions(conditions: &[String]) -> String {
    let transform = |condition: &String| json!({"match": ["shop.*"], "where": condition});
    with("transforms", conditions.iter().map(transform).collect())
}

/// A list of so many, each with its number in place of each `#`.
fn list(count: usize, item: Value) -> Value {
    let items = joined(count, &item.to_string(), ",");
    serde_json::from_str(&format!("[{items}]")).unwrap_or_default()
}

fn yaml_and_json(_: &Lab) -> Result<()> {
    let long = "x".repeat(400_000);
    let aliases = "*a,".repeat(9000);
    let mut laughs = String::from("a0: &a0 [x]\n");
    for level in 1..20 {
        let below = format!("*a{},", level - 1).repeat(9);
        laughs += &format!("a{level}: &a{level} [{below}]\n");
    }
    let mappings = format!("{}1{},", "{a: ".repeat(50), "}".repeat(50));
    check(vec![
        (
            "ten-megabytes",
            "# padding\n".repeat(1 << 20) + JOB,
            Refused("larger than 1 MiB"),
        ),
        (
            "nearly-a-megabyte",
            "# padding\n".repeat(100_000) + JOB,
            Accepted,
        ),
        (
            "aliased-string",
            format!("a: &a {long}\nb: [{aliases}]"),
            Refused("larger than 4 MiB"),
        ),
        (
            "aliased-list",
            format!("a: &a [{}]\nb: [{aliases}]", "1,".repeat(9000)),
            Refused("200000 keys"),
        ),
        ("aliased-aliases", laughs, Refused("200000 keys")),
        (
            "alias-in-itself",
            "a: &a [*a]".into(),
            Refused("its own anchor"),
        ),
        (
            "deep-flow",
            format!("a: {}", "[".repeat(900_000)),
            Refused("64 deep"),
        ),
        (
            "deep-flow-with-quotes",
            format!("a: {}", "[']',".repeat(150_000)),
            Refused("64 deep"),
        ),
        ("deep-block", "- ".repeat(400_000), Refused("64 deep")),
        ("deep-json", "{\"a\":".repeat(150_000), Refused("64 deep")),
        (
            "mappings-as-keys",
            "? ".repeat(40) + "a",
            Refused("as a key"),
        ),
        (
            "small-mappings",
            format!("[{}]", mappings.repeat(3900)),
            Refused("200000 keys"),
        ),
        (
            "small-json-objects",
            format!("{{\"a\":[{}1]}}", "{\"\":0},".repeat(140_000)),
            Refused("200000 keys"),
        ),
        (
            "many-documents",
            "---\n".repeat(200_000),
            Refused("1000 documents"),
        ),
        (
            "many-json-documents",
            "{}".repeat(100_000),
            Refused("1000 documents"),
        ),
        (
            "thousand-jobs",
            vec![JOB; 1000].join("---\n"),
            Refused("200 CdcJobs"),
        ),
        ("two-hundred-jobs", vec![JOB; 200].join("---\n"), Accepted),
        (
            "long-field",
            format!("{JOB}  ? {long}\n  : 1"),
            Refused("unknown field"),
        ),
        (
            "long-choice",
            with("deletionPolicy", json!(long)),
            Refused("`Retain`"),
        ),
        (
            "long-host",
            JOB.replace("127.0.0.1", &long),
            Refused("host: is longer than 1 KiB"),
        ),
        (
            "controls",
            format!("{JOB}  \"\\e[2J\\a\": 1"),
            Refused("unknown field"),
        ),
        (
            "zero-byte",
            format!("{JOB}\0  suspend: true"),
            Refused("zero byte"),
        ),
        (
            "wide-template",
            with(
                "podTemplate",
                json!({"spec": {"volumes": list(9000, json!({"name": "v#"}))}}),
            ),
            Refused("3000 keys"),
        ),
    ])
}

fn patterns(_: &Lab) -> Result<()> {
    let route = json!({"match": [r"/\w{1,32}/.table_#"], "table": "copy_#"});
    let operation = json!({"name": "n#", "verify": [r"shop./t#\w{1,32}/"]});
    let jobs = numbered(200, &with_pattern(r"shop./t#\w{1,32}/"));
    let wide_class: String = ('\u{20000}'..).step_by(2).take(40_000).collect();
    check(vec![
        (
            "five-thousand-names",
            with_tables(&numbered(5000, "shop.customer_orders_#")),
            Accepted,
        ),
        (
            "five-thousand-globs",
            with_tables(&numbered(5000, "shop_*.orders_#_*")),
            Accepted,
        ),
        (
            "five-thousand-alternatives",
            with_pattern(format!("shop./{}/", joined(5000, "orders_#", "|"))),
            Accepted,
        ),
        (
            "five-thousand-routes",
            with("routes", list(5000, route)),
            Accepted,
        ),
        (
            "words",
            with_tables(&numbered(40, r"/\w{1,32}/./t#_\w{1,32}/")),
            Accepted,
        ),
        (
            "many-patterns",
            with_tables(&numbered(60_000, "a.t#")),
            Refused("50000 patterns"),
        ),
        (
            "many-routes",
            with("routes", list(11_000, json!({"match": ["a.b"]}))),
            Refused("10000 entries"),
        ),
        (
            "many-regexes",
            with_tables(&numbered(9000, r"a./t#\w{1,32}/")),
            Refused("32 MiB in all"),
        ),
        (
            "regexes-in-operations",
            with("operations", list(100, operation)),
            Refused("32 MiB in all"),
        ),
        (
            "regexes-in-many-jobs",
            jobs.join("---\n"),
            Refused("32 MiB in all"),
        ),
        (
            "long-regex",
            with_pattern(format!("a./{}/", "x".repeat(900_000))),
            Refused("256 KiB"),
        ),
        (
            "deep-regex",
            with_pattern(format!("a./{}/", "(".repeat(250_000))),
            Refused("is not valid"),
        ),
        (
            "long-glob",
            with_pattern(format!("a.{}", "*x".repeat(50_000))),
            Refused("8 MiB"),
        ),
        (
            "repeated-repeats",
            with_pattern("a./((x{999}){999}){999}/"),
            Refused("8 MiB"),
        ),
        (
            "many-classes",
            with_pattern(format!("a./{}/", r"\w{0}".repeat(40_000))),
            Refused("8 MiB"),
        ),
        (
            "folded-classes",
            with_pattern(format!("a./(?i){}/", r"\p{Any}".repeat(300))),
            Refused("8 MiB"),
        ),
        (
            "wide-class",
            with_pattern(format!("a./[{wide_class}]/")),
            Refused("8 MiB"),
        ),
        (
            "long-mistake",
            with_pattern("x".repeat(200_000)),
            Refused("needs the form"),
        ),
        (
            "long-target",
            with(
                "routes",
                json!([{"match": ["a.b"], "table": "{".repeat(999)}]),
            ),
            Refused("256 bytes"),
        ),
    ])
}

fn transforms(_: &Lab) -> Result<()> {
    let transform = json!({"match": ["shop.t#"], "where": r"regexp_like(code, '^\w{1,32}$')"});
    let padded = "regexp_replace(lpad('a', 60000000, 'a'), 'a', 'b') = a";
    let columns = json!({"match": ["shop.t#"], "select": joined(9000, "c#", ",")});
    let keyed = json!({
        "match": ["shop.t#"],
        "select": "id",
        "hmacKey": {"secretKeyRef": {"name": "s#", "key": "key"}},
    });
    check(vec![
        (
            "five-thousand-transforms",
            with("transforms", list(5000, transform)),
            Accepted,
        ),
        (
            "many-columns",
            with("transforms", list(5, columns)),
            Accepted,
        ),
        (
            "large-constants",
            with_conditions(&[joined(200, padded, " OR ")]),
            Accepted,
        ),
        (
            "many-searches",
            with_conditions(&numbered(5000, r"regexp_like(a, '#\w{1,32}')")),
            Refused("32 MiB in all"),
        ),
        (
            "large-search",
            with_conditions(&[format!("regexp_like(a, '{}')", r"\w".repeat(30_000))]),
            Refused("8 MiB"),
        ),
        (
            "long-expression",
            with_conditions(&["a OR ".repeat(100_000)]),
            Refused("65536 bytes"),
        ),
        (
            "deep-expression",
            with_conditions(&["(".repeat(3000)]),
            Refused("100 deep"),
        ),
        (
            "long-token",
            with_conditions(&[format!("CAST(a '\x1b{}')", "x".repeat(60_000))]),
            Refused("spec.transforms[0].where"),
        ),
        (
            "many-secrets",
            with("transforms", list(200, keyed)),
            Refused("100 Secrets"),
        ),
    ])
}

fn secrets(_: &Lab) -> Result<()> {
    let secret = |data: &str| {
        format!(
            "{JOB}---\napiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\n\
             stringData:\n  {data}\n"
        )
    };
    let password = |text: &str| JOB.replace("{secretKeyRef: {name: db, key: key}}", text);
    let labelled = JOB.replace("{name: shop}", "{name: shop, annotations: {key: 8675309}}");
    // Each ends before it would connect.
    try_all(
        &["run"],
        vec![
            (
                "tagged-secret",
                secret("key: !!int hunter2"),
                Refused("line 14"),
            ),
            (
                "secret-like-an-alias",
                secret("key: *hunter2"),
                Refused("line 14"),
            ),
            (
                "secret-with-a-colon",
                secret("key: hunter2: x"),
                Refused("line 14"),
            ),
            (
                "secret-with-a-sign",
                secret("key: @hunter2"),
                Refused("line 14"),
            ),
            (
                "secret-as-two-keys",
                secret("key: {hunter2, hunter2}"),
                Refused("duplicate key"),
            ),
            (
                "secret-as-a-number",
                secret("key: 8675309"),
                Refused("put it in quotes"),
            ),
            (
                "secret-with-no-space",
                secret("{key:hunter2}"),
                Refused("has no key"),
            ),
            (
                "secret-with-a-comma",
                secret("{other: a,hunter2}"),
                Refused("[\"other\"]"),
            ),
            (
                "secret-with-many-keys",
                secret(&joined(50_000, "k#: v", "\n  ")),
                Refused("has no key"),
            ),
            (
                "password-in-place",
                password("hunter2"),
                Refused("never the value"),
            ),
            (
                "password-in-braces",
                password("{hunter2}"),
                Refused("never the value"),
            ),
            (
                "password-with-no-space",
                JOB.replace("user: cdc", "user: cdc, password:hunter2"),
                Refused("password...: unknown field"),
            ),
            (
                "password-in-metadata",
                labelled,
                Refused("expected a string"),
            ),
        ],
    )
}

fn every_command_refuses_a_pipe_that_never_ends(_: &Lab) -> Result<()> {
    let folder = tempfile::tempdir()?;
    for command in ["run", "check", "verify", "cleanup", "import"] {
        let mut endless = Command::new("yes").stdout(Stdio::piped()).spawn()?;
        let pipe = endless.stdout.take().map_or_else(Stdio::null, Stdio::from);
        let output = limited(&[command], Path::new("-"), folder.path())
            .stdin(pipe)
            .output();
        endless.kill()?;
        endless.wait()?;
        judge(&output?, Refused("larger than 1 MiB"))?;
    }
    Ok(())
}
