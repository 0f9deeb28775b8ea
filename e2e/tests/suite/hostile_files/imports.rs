//! Other programs' job files, as `tailrace import` takes them.

use anyhow::Result;
use serde_json::json;

use super::{
    Case,
    Outcome::{Accepted, Refused},
    joined, list, numbered, try_all,
};
use crate::{Lab, Suite, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite:
        debezium_and_ticdc,
        seatunnel,
        flink_pipelines,
        flink_scripts,
    );
}

fn import(cases: Vec<Case>) -> Result<()> {
    try_all(&["import"], cases)
}

const CONNECTOR: &str = "\
connector.class=io.debezium.connector.mysql.MySqlConnector
database.hostname=127.0.0.1
database.user=cdc
database.password=hunter2
topic.prefix=shop
producer.override.bootstrap.servers=127.0.0.1:1
";

fn debezium_and_ticdc(_: &Lab) -> Result<()> {
    let lists = |schemas: &str, tables: &str| {
        format!("{CONNECTOR}database.include.list={schemas}\ntable.include.list={tables}\n")
    };
    let as_json = |rest: &str| format!("{{\"connector.class\": \"io.debezium\", {rest}}}");
    let filter = |rules: Vec<String>| format!("[filter]\nrules = {}\n", json!(rules));
    let long = "x".repeat(400_000);
    import(vec![
        (
            "debezium-five-thousand",
            lists(r"\\w{1,32}", &joined(5000, "shop.orders_#", ",")),
            Accepted,
        ),
        (
            "debezium-multiplied",
            lists(&joined(5000, "d#", ","), &joined(5000, r".*\\.t#", ",")),
            Refused("larger than 1 MiB"),
        ),
        (
            "debezium-compared",
            lists(&joined(40_000, "d#", ","), &joined(40_000, "s#.t", ",")),
            Refused("too many tables"),
        ),
        (
            "debezium-regexes",
            lists(&joined(9000, r"d#\\w{1,32}", ","), "shop.t"),
            Refused("32 MiB in all"),
        ),
        (
            "debezium-long-mistake",
            lists("shop", &format!("\\u001b{}", "x".repeat(200_000))),
            Refused("cannot be split"),
        ),
        (
            "debezium-many-options",
            CONNECTOR.to_owned() + &joined(90_000, "k#=v", "\n"),
            Refused("1000 options"),
        ),
        (
            "debezium-unknown-options",
            CONNECTOR.to_owned() + &joined(900, "k#=v", "\n"),
            Refused("and 890 more"),
        ),
        (
            "debezium-continued",
            format!("{CONNECTOR}k={}", "\\\\\\\n".repeat(250_000)),
            Refused("k: is not known"),
        ),
        (
            "debezium-deep",
            as_json(&"\"a\":{".repeat(100_000)),
            Refused("64 deep"),
        ),
        (
            "debezium-long-key",
            as_json(&format!(
                "\"{long}\": {{{}}}",
                joined(40_000, "\"k#\":1", ",")
            )),
            Refused("256 bytes"),
        ),
        (
            "ticdc-five-thousand",
            filter(numbered(5000, "shop.orders_#")),
            Accepted,
        ),
        (
            "ticdc-regexes",
            filter(numbered(9000, r"shop./t#\w{1,32}/")),
            Refused("32 MiB in all"),
        ),
        (
            "ticdc-tables",
            format!(
                "[sink]\n{}",
                joined(9000, &format!("k#{}=1", ".a".repeat(48)), "\n")
            ),
            Refused("more than 50000"),
        ),
        (
            "ticdc-deep",
            format!("[sink]\na = {}", "[".repeat(40_000)),
            Refused("line 2"),
        ),
        (
            "ticdc-bare-password",
            "[sink]\npassword = hunter2".into(),
            Refused("line 2"),
        ),
        (
            "ticdc-password-as-a-table",
            "[sink]\npassword = {hunter2 = 1}".into(),
            Refused("sink.password"),
        ),
    ])
}

fn seatunnel(_: &Lab) -> Result<()> {
    let job = |source: &str, query: &str, sink: &str| {
        format!(
            "source {{ MySQL-CDC {{\nurl = \"jdbc:mysql://127.0.0.1:1/shop\"\n\
             username = cdc\n{source}\n}} }}\n\
             transform {{ Sql {{ query = \"{query}\" }} }}\n\
             sink {{ Jdbc {{\nurl = \"jdbc:mysql://127.0.0.1:1/copy\"\nuser = cdc\n{sink}\n}} }}\n"
        )
    };
    let all = "select * from t";
    let one = "table-names = [shop.t]";
    let keyed = format!(
        "table-names = [{}]\ntable-names-config = [{}]",
        joined(5000, "shop.t#", ","),
        joined(5000, "{table = shop.t#, primaryKeys = [id]}", ",")
    );
    let wide = format!("select {} from t", joined(4000, "c#", ","));
    let doubling: String = (1..40)
        .map(|n| format!("a{n} = ${{a{0}}}${{a{0}}}\n", n - 1))
        .collect();
    import(vec![
        ("seatunnel-five-thousand", job(&keyed, all, ""), Accepted),
        (
            "seatunnel-multiplied",
            job(&keyed, &wide, ""),
            Refused("larger than 1 MiB"),
        ),
        (
            "seatunnel-substitutions",
            doubling + &job(one, all, "password = ${a39}"),
            Refused("variable"),
        ),
        (
            "seatunnel-placeholders",
            job(
                one,
                all,
                &format!("table = \"{}\"", "${table_name}".repeat(9000)),
            ),
            Refused("256 bytes"),
        ),
        (
            "seatunnel-deep",
            format!("source {{ {}", "a {".repeat(300_000)),
            Refused("32 deep"),
        ),
        (
            "seatunnel-small-blocks",
            job(&format!("a = [{}]", "{a=1},".repeat(150_000)), all, ""),
            Refused("200000 keys"),
        ),
        (
            "seatunnel-password-in-braces",
            job(one, all, "password = {hunter2 = 1}"),
            Refused("put it in quotes"),
        ),
        (
            "seatunnel-password-in-url",
            job(one, all, "").replace("/copy", "/copy?password=a&hunter2"),
            Refused("%26"),
        ),
    ])
}

const PIPELINE: &str = "\
source: {type: mysql, hostname: 127.0.0.1, username: cdc, password: x, tables: 'shop.\\.*'}
sink: {type: mysql, hostname: 127.0.0.1, username: cdc}
";

fn flink_pipelines(_: &Lab) -> Result<()> {
    let rules = |field: &str, count, rule| format!("{PIPELINE}{field}: {}\n", list(count, rule));
    let password = |text: &str| PIPELINE.replace("password: x", text);
    let expanding = json!({
        "source-table": "shop.t#",
        "projection": format!("'{}' AS a", "x".repeat(30_000)),
        "filter": format!("b IN ({}a)", "a,".repeat(30_000)),
    });
    import(vec![
        (
            "pipeline-five-thousand",
            rules(
                "route",
                5000,
                json!({"source-table": "shop.t#", "sink-table": "copy.t#"}),
            ),
            Accepted,
        ),
        (
            "pipeline-exclusions",
            rules(
                "transform",
                5000,
                json!({"source-table": r"shop.(a|b)#\d", "primary-keys": "id"}),
            ),
            Refused("larger than 1 MiB"),
        ),
        (
            "pipeline-expanding",
            rules("transform", 1, expanding),
            Refused("too long"),
        ),
        (
            "pipeline-aliases",
            format!(
                "{PIPELINE}a: &a {}\nb: [{}]",
                "x".repeat(400_000),
                "*a,".repeat(9000)
            ),
            Refused("larger than 4 MiB"),
        ),
        (
            "pipeline-password-in-braces",
            password("password: {hunter2: 1}"),
            Refused("put it in quotes"),
        ),
        (
            "pipeline-password-with-no-space",
            password("password:hunter2: 1"),
            Refused("source.password..."),
        ),
        (
            "pipeline-tagged-password",
            password("password: !!float hunter2"),
            Refused("line 1"),
        ),
    ])
}

fn flink_scripts(_: &Lab) -> Result<()> {
    let tables = |columns: &str| {
        format!(
            "CREATE TABLE s# ({columns}) WITH ('connector' = 'mysql-cdc', \
             'hostname' = '127.0.0.1', 'username' = 'cdc', 'password' = 'hunter2', \
             'database-name' = 'shop', 'table-name' = 't#');\n\
             CREATE TABLE k# (id INT) WITH ('connector' = 'jdbc', 'username' = 'cdc', \
             'url' = 'jdbc:mysql://127.0.0.1:1/copy', 'table-name' = 't#', \
             'sink.buffer-flush.max-rows' = '5');\n"
        )
    };
    let script = |count, columns: &str, select: &str| {
        let insert = format!("INSERT INTO k# SELECT {select} FROM s#;");
        joined(count, &(tables(columns) + &insert), "\n")
    };
    let one = script(1, "id INT", "id");
    let long = "x".repeat(400_000);
    import(vec![
        (
            "script-thousand-inserts",
            script(1000, "id INT", "id"),
            Accepted,
        ),
        (
            "script-many-notes",
            "SHOW JARS;\n".repeat(50_000) + &one,
            Accepted,
        ),
        ("script-spaces", " ".repeat(1_000_000) + &one, Accepted),
        (
            "script-many-tokens",
            one.clone() + &";".repeat(1_000_000),
            Refused("300000 words"),
        ),
        (
            "script-many-columns",
            script(1, &joined(9000, "c# INT", ","), "c0"),
            Refused("4096 columns"),
        ),
        (
            "script-many-stars",
            script(1, &joined(4000, "c# INT", ","), &joined(90_000, "*", ",")),
            Refused("4096 columns"),
        ),
        (
            "script-long-name",
            format!("USE {long};{}", script(1000, "id INT", "id")),
            Refused("256 bytes"),
        ),
        (
            "script-long-setting",
            format!(
                "SET 'pipeline.name' = '{long}';{}",
                script(1000, "id INT", "id")
            ),
            Refused("too many tables"),
        ),
        (
            "script-bare-password",
            one.replace("'hunter2'", "hunter2"),
            Refused("line 1"),
        ),
    ])
}
