use tailrace_core::{
    row::{Row, Value},
    table::{Column, DataType, TableDef, TableName},
};

use super::*;

fn parse_select(text: &str) -> Result<Vec<Item>, String> {
    super::parse_select(text, &mut Default::default())
}

fn parse_condition(text: &str) -> Result<Expression, String> {
    super::parse_condition(text, &mut Default::default())
}

const BIGINT: DataType = DataType::Int {
    bytes: 8,
    unsigned: false,
};
const UNSIGNED: DataType = DataType::Int {
    bytes: 8,
    unsigned: true,
};

fn required(column: Column) -> Column {
    Column {
        nullable: false,
        ..column
    }
}

fn fixture() -> (TableDef, Vec<Value<'static>>) {
    let text = |text: &'static str| Value::Bytes(text.as_bytes());
    let (columns, row): (Vec<Column>, Vec<Value<'static>>) = [
        (required(Column::plain("id", BIGINT)), Value::Int(7)),
        (
            required(Column::plain("big", UNSIGNED)),
            Value::Int(u64::MAX.into()),
        ),
        (
            Column::plain(
                "flag",
                DataType::Int {
                    bytes: 1,
                    unsigned: false,
                },
            ),
            Value::Int(1),
        ),
        (Column::boolean("deleted"), Value::Int(0)),
        (
            Column::plain(
                "price",
                DataType::Decimal {
                    precision: 10,
                    scale: 2,
                },
            ),
            text("-12.50"),
        ),
        (Column::plain("nan", DataType::Numeric), text("NaN")),
        (Column::plain("ratio", DataType::Double), Value::Float(0.25)),
        (required(Column::text("name", Some(20))), text("Zoë Straße")),
        (Column::text("email", None), text("secret@example.com")),
        (Column::text("missing", Some(5)), Value::Null),
        (
            Column::plain("raw", DataType::Blob { length_bytes: 2 }),
            Value::Bytes(b"\xff\0"),
        ),
        (Column::plain("born", DataType::Date), text("2024-02-29")),
        (Column::plain("zero", DataType::Date), text("0000-00-00")),
        (
            Column::plain("ides", DataType::DateTime(0)),
            text("0044-03-15 12:00:00 BC"),
        ),
        (Column::plain("far", DataType::Date), text("10000-01-01")),
        (
            Column::plain("never", DataType::Timestamp(6)),
            text("infinity"),
        ),
        (
            Column::plain("seen", DataType::Timestamp(6)),
            text("2024-02-29 01:02:03.000400"),
        ),
        (
            Column::plain("span", DataType::Time(3)),
            text("-838:59:58.000"),
        ),
    ]
    .into_iter()
    .unzip();
    (
        TableDef {
            columns,
            ..TableDef::default()
        },
        row,
    )
}

fn bind(text: &str) -> Result<Bound, String> {
    let items = parse_select(&format!("{text} AS x"))?;
    let [Item::Named { expression, .. }] = items.as_slice() else {
        panic!("{text} is not one item")
    };
    expression.bind(&TableName::new("shop_1", "orders_07"), &fixture().0, None)
}

fn evaluate(text: &str) -> Result<String, String> {
    let mut packed = Vec::new();
    bind(text)?.write(&fixture().1, &mut packed)?;
    let (body, payload) = (
        packed.get(1..).unwrap_or_default(),
        packed.get(5..).unwrap_or_default(),
    );
    let word = <[u8; 8]>::try_from(body).unwrap_or_default();
    let candidates = [
        (Value::Null, "NULL".to_owned()),
        (
            Value::Int(i64::from_be_bytes(word).into()),
            i64::from_be_bytes(word).to_string(),
        ),
        (
            Value::Int(u64::from_be_bytes(word).into()),
            u64::from_be_bytes(word).to_string(),
        ),
        (
            Value::Float(f64::from_be_bytes(word)),
            format!("{}f", f64::from_be_bytes(word)),
        ),
        (
            Value::Bytes(payload),
            format!("'{}'", String::from_utf8_lossy(payload)),
        ),
    ];
    Ok(candidates
        .into_iter()
        .find(|(value, _)| Row::from_iter([*value]).packed() == packed.as_slice())
        .unwrap()
        .1)
}

fn assert_values(cases: &[(&str, &str)]) {
    for &(text, expected) in cases {
        assert_eq!(evaluate(text), Ok(expected.to_owned()), "{text}");
    }
}

fn assert_refused<T>(attempt: impl Fn(&str) -> Result<T, String>, cases: &[(&str, &str)]) {
    for &(text, expected) in cases {
        let Err(error) = attempt(text) else {
            panic!("{text} was accepted")
        };
        assert!(
            error.contains(expected) && !error.contains("secret"),
            "{text}: {error}"
        );
    }
}

#[test]
fn logic_has_three_values() {
    assert_values(&[
        ("missing = 'a'", "NULL"),
        ("missing = 'a' OR id = 7", "1"),
        ("missing = 'a' and id = 7", "NULL"),
        ("missing = 'a' AND id <> 7", "0"),
        ("NOT missing = 'a'", "NULL"),
        ("(missing = 'a') IS NOT TRUE", "1"),
        (
            "deleted IS FALSE AND deleted = 0 AND flag = TRUE AND flag",
            "1",
        ),
        (
            "missing IS DISTINCT FROM 'a' AND missing IS NOT DISTINCT FROM NULL",
            "1",
        ),
        ("nan IS NOT NULL", "1"),
        ("id IN (9, 8, '7', 1)", "1"),
        ("id NOT IN (1, NULL)", "NULL"),
        ("missing IN ('a')", "NULL"),
        ("price IN (3, -12.5)", "1"),
        ("id BETWEEN 7 AND 7.5", "1"),
        ("id NOT BETWEEN 8 AND NULL", "1"),
        ("big > -1 AND ratio = 0.25 AND 'Z' < 'a'", "1"),
        ("CASE id WHEN 1 THEN 'a' WHEN 7 THEN 'b' END", "'b'"),
        ("CASE WHEN id > 7 THEN 1 END", "NULL"),
        ("if(id = 7, 1, price)", "'1.00'"),
        ("if(id = 7, 0, CAST(email AS INT))", "0"),
        (
            "coalesce(missing, NULL, `NAME`) /* any case */",
            "'Zoë Straße'",
        ),
        ("nullif(\"id\", 7)", "NULL"),
        ("greatest(id, price, 3)", "'7.00'"),
        ("least(name, missing)", "NULL"),
    ]);
}

#[test]
fn numbers_are_exact() {
    assert_values(&[
        ("0.1 + 0.2", "'0.3'"),
        ("id + 2 * -3", "1"),
        ("big + 1", "'18446744073709551616'"),
        ("big % 10", "5"),
        ("-big", "'-18446744073709551615'"),
        ("if(flag, big, -1)", "'18446744073709551615'"),
        ("price * 1.0", "'-12.500'"),
        ("id / 6", "'1.1667'"),
        ("price / 0.03", "'-416.666667'"),
        ("id / 0", "NULL"),
        ("mod(price, 5)", "'-2.50'"),
        ("ratio * 2", "0.5f"),
        ("abs(price)", "'12.50'"),
        ("round(price)", "'-13'"),
        ("round(1250, -2)", "1300"),
        ("round(ratio, 1)", "0.3f"),
        ("floor(price)", "'-13'"),
        ("ceil(-0.05)", "'0'"),
        ("1.5e3", "'1500'"),
        ("price::INT", "-13"),
        ("CAST(' 1.005 ' AS DECIMAL(4, 2))", "'1.01'"),
        ("CAST(price AS DOUBLE)", "-12.5f"),
        ("CAST('7' AS SIGNED)", "7"),
        ("CAST('T' AS BOOLEAN)", "1"),
    ]);
}

#[test]
fn text_is_counted_in_characters() {
    assert_values(&[
        ("upper(name) || lower('É')", "'ZOË STRAßEé'"),
        (r"'it''s \n' || id + 1", r"'it's \n8'"),
        (
            "concat(price, ' ', deleted, ' ', ratio, ' ', span)",
            "'-12.50 false 0.25 -838:59:58.000'",
        ),
        ("concat(name, missing)", "NULL"),
        ("concat_ws('-', missing, '', id)", "'-7'"),
        (
            "trim('  a ') || ltrim('xxa', 'x') || TRIM(TRAILING '0' FROM '100')",
            "'aa1'",
        ),
        ("substring(name FROM 3 FOR 3)", "'ë S'"),
        (
            "substr(name, -2) || substr(name, 99) || substr(name, -99)",
            "'ße'",
        ),
        (
            "left(name, 3) || right(name, 2) || left(name, -1)",
            "'Zoëße'",
        ),
        ("lpad(id, 4, 'äb') || rpad(name, 2)", "'äbä7Zo'"),
        ("replace(name, 'ß', 'ss')", "'Zoë Strasse'"),
        ("char_length(name) + length(raw)", "12"),
        (
            "name LIKE 'Zo_ %' AND name NOT LIKE 'z%' AND name ILIKE 'zoË%'",
            "1",
        ),
        (
            r"'a%' LIKE 'a!%' ESCAPE '!' AND 'ab' NOT LIKE 'a\_' AND 'ab' NOT LIKE 'a.'",
            "1",
        ),
        (
            r"regexp_replace(name, '(\w+) (\w+)', '${2}, ${1}')",
            "'Straße, Zoë'",
        ),
        ("regexp_like(email, '@example')", "1"),
        ("mask(name, 1, 2)", "'Z*******ße'"),
        ("mask('abc', 1, 2)", "'***'"),
        ("mask_email(email)", "'s*****@example.com'"),
        ("mask_email('a@b') || mask_email('ab')", "'*@b**'"),
        ("md5('abc')", "'900150983cd24fb0d6963f7d28e17f72'"),
        (
            "sha2('abc', 256)",
            "'ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad'",
        ),
        ("hex(raw) || hex(255)", "'FF00FF'"),
        (
            "source_schema() || '.' || source_table()",
            "'shop_1.orders_07'",
        ),
        ("CAST(right(source_table(), 2) AS INT)", "7"),
        (
            "if(source_table() = '1', CAST(source_table() AS INT), 0)",
            "0",
        ),
    ]);
}

#[test]
fn odd_dates_keep_their_order_and_form() {
    assert_values(&[
        (
            "born = '2024-02-29' AND born < '2024-02-29 00:00:01' AND born = date(seen)",
            "1",
        ),
        (
            "seen > TIMESTAMP '2024-02-29 01:02:03' AND seen < DATE '2024-03-01'",
            "1",
        ),
        (
            "ides < born AND born < far AND far < never AND span < '-1:00'",
            "1",
        ),
        ("nullif(zero, '0000-00-00')", "NULL"),
        ("coalesce(born, seen)", "'2024-02-29 00:00:00.000000'"),
        ("CAST(ides AS DATETIME(1))", "'0044-03-15 12:00:00.0 BC'"),
        ("date(never)", "'infinity'"),
        (
            "concat_ws(' ', year(ides), month(far), day(zero), hour(span), minute(seen), \
             second(span))",
            "'-44 1 0 838 2 58'",
        ),
    ]);
}

#[test]
fn the_column_holds_every_result() {
    let text = |length: u32| Column::text("x", Some(length));
    let plain = |data_type: DataType| Column::plain("x", data_type);
    let decimal = |precision: u8, scale: u8| plain(DataType::Decimal { precision, scale });
    let cases = [
        ("id + 1", required(plain(BIGINT))),
        ("id % 2", required(plain(BIGINT))),
        ("id % id", plain(BIGINT)),
        (
            "1",
            required(plain(DataType::Int {
                bytes: 4,
                unsigned: false,
            })),
        ),
        ("coalesce(big, 0)", required(plain(UNSIGNED))),
        ("big + 1", required(decimal(21, 0))),
        ("price / 3", decimal(14, 6)),
        ("big * big * big * big", required(plain(DataType::Numeric))),
        ("missing IS NULL", required(Column::boolean("x"))),
        ("md5(email)", text(32)),
        ("sha2(id, 512)", required(text(128))),
        ("source_table()", required(text(64))),
        ("concat_ws('--', name, missing)", required(text(27))),
        ("left(email, 3)", text(3)),
        ("lower(email)", Column::text("x", None)),
        ("ifnull(missing, 'unknown')", required(text(7))),
        ("CASE WHEN flag THEN name END", text(20)),
        ("coalesce(born, seen)", plain(DataType::Timestamp(6))),
    ];
    for (text, expected) in cases {
        assert_eq!(bind(text).unwrap().column("x"), expected, "{text}");
    }
}

#[test]
fn a_select_names_its_items() {
    let items =
        parse_select("*, Id, `a b` as \"c d\", -- why\r\n sha2(email, 256) AS email").unwrap();
    let named = items.iter().map(|item| match item {
        Item::All { .. } => ("*", None),
        Item::Named { name, expression } => (name.as_str(), expression.column()),
    });
    assert_eq!(
        named.collect::<Vec<_>>(),
        [
            ("*", None),
            ("Id", Some("Id")),
            ("c d", Some("a b")),
            ("email", None)
        ]
    );
    assert_refused(
        parse_select,
        &[
            ("", "bad syntax"),
            ("id,", "bad syntax"),
            ("id + 1", "needs a name"),
            ("id x", "unexpected"),
            ("id, ID", "twice"),
        ],
    );
}

#[test]
fn a_condition_knows_its_inputs_and_takes_null_for_false() {
    let (def, row) = fixture();
    let bind = |text: &str| {
        parse_condition(text)
            .unwrap()
            .bind(&TableName::new("s", "t"), &def, None)
            .unwrap()
    };
    let bound = bind("deleted = 0 AND id > 1 AND id < 9");
    assert_eq!(
        (bound.inputs(), bound.is_condition(), bound.holds(&row)),
        (&[0_usize, 3][..], true, Ok(true))
    );
    assert_eq!(bind("missing = 'a'").holds(&row), Ok(false));
    assert!(!bind("name").is_condition());
}

#[test]
fn mistakes_are_refused_without_a_table() {
    assert_refused(
        parse_condition,
        &[
            ("a = 1; DROP TABLE t", "unexpected"),
            ("a = 'open", "bad syntax"),
            ("a IN (SELECT 1)", "not supported"),
            ("a & 1", "not supported"),
            ("abs(a) OVER ()", "not supported"),
            ("t.a = 1", "without its table"),
            ("soundex(a) = 'a'", "the functions are abs, ceil"),
            ("lower(a, b) = 'a'", "takes 1 argument, not 2"),
            ("a < NOW()", "replay"),
            ("a < CURRENT_TIMESTAMP", "replay"),
            ("sha2(a, 1) = b", "224, 256"),
            ("a LIKE b", "literal"),
            ("regexp_like(a, '(')", "pattern"),
            (r"regexp_replace(a, '(b)', '\1') = a", "${1}"),
            ("a > DATE '2023-02-29'", "not a date"),
            ("a > 1e999999999", "not a number"),
            ("a = CAST('x' AS INT)", "not a number"),
            ("CAST(a AS DECIMAL(70, 2)) > 1", "cannot cast"),
            ("lower(a) + 1 > 2", "a number is needed"),
            ("lower(a)", "not a condition"),
        ],
    );
}

#[test]
fn size_and_depth_are_bounded() {
    assert_refused(
        parse_condition,
        &[
            (format!("a{}", " + 1".repeat(3900)).as_str(), "deep"),
            (format!("a{}", " OR a".repeat(9000)).as_str(), "operators"),
            (
                format!("{}a{}", "(".repeat(1500), ")".repeat(1500)).as_str(),
                "deep",
            ),
            (
                format!("{}a{}", "abs(".repeat(1000), ")".repeat(1000)).as_str(),
                "deep",
            ),
            ("a".repeat(100_000).as_str(), "longer"),
        ],
    );
    assert_values(&[
        (format!("id{}", " + 1".repeat(99)).as_str(), "106"),
        (format!("{}id = 7", "id = 0 OR ".repeat(1000)).as_str(), "1"),
    ]);
}

#[test]
fn a_large_constant_is_not_worked_out_until_it_is_bound() {
    let text = "char_length(lpad('a', 99999999, 'b'))";
    assert!(parse_condition(&format!("{text} > 0")).is_ok());
    assert_refused(bind, &[(text, "64 MiB")]);
    assert_values(&[("regexp_replace('a7', 'a', '') = id", "1")]);
}

#[test]
fn mistakes_of_type_are_refused_at_binding() {
    assert_refused(
        bind,
        &[
            ("nothing", "shop_1.orders_07 has no column `nothing`"),
            ("name + 1", "column `name` (text)"),
            ("name = id", "cannot be mixed"),
            ("id = 'seven'", "not a number"),
            ("born > 'yesterday'", "not a date"),
            ("name AND flag", "not a condition"),
            ("lower(raw)", "hex()"),
            ("year(span)", "a date or a timestamp"),
            ("CAST(born AS INT)", "cannot be cast"),
            ("CAST(source_table() AS INT)", "not a number"),
        ],
    );
}

#[test]
fn a_value_that_does_not_fit_fails_without_being_shown() {
    assert_refused(
        |text: &str| bind(text).unwrap().write(&fixture().1, &mut Vec::new()),
        &[
            ("id * 9223372036854775807", "out of range"),
            ("CAST(big AS BIGINT)", "out of range"),
            ("CAST(price AS DECIMAL(3, 2))", "out of range"),
            ("ratio * 1e308 * 100", "out of range"),
            ("CAST(email AS VARCHAR(3))", "too long"),
            ("CAST(email AS INT)", "not a number"),
            ("CAST(email AS DATE)", "not a date"),
            ("CAST(raw AS TEXT)", "UTF-8"),
            ("CAST(seen AS TIMESTAMP(3))", "digits of a second"),
            ("nan + 1", "NaN"),
            ("year(never)", "infinite"),
            ("lpad(email, big, 'x')", "64 MiB"),
            (
                "replace(lpad(email, 9999, 'x'), 'x', lpad(email, 9999, 'y'))",
                "64 MiB",
            ),
        ],
    );
}

#[test]
fn the_manual_names_every_function() {
    let manual = include_str!("../../fixtures/manual");
    for name in function::names() {
        assert!(manual.contains(&format!("`{name}(")), "{name}");
    }
}
