//! Random column types, and values for them as SQL.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

pub struct Dice(pub StdRng);

pub type Generator = Box<dyn Fn(&mut Dice) -> String>;

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0.random_range(0..limit)
    }

    pub fn pick<T: ToString>(&mut self, choices: &[T]) -> String {
        choices
            .choose(&mut self.0)
            .map(T::to_string)
            .unwrap_or_default()
    }

    /// Half of the time, one of the patterns at which encodings go wrong.
    fn bits(&mut self, width: u64) -> u64 {
        let edges = [
            0,
            1,
            u64::MAX,
            1 << (width - 1),
            (1 << (width - 1)) - 1,
            1 << self.below(width),
        ];
        (if self.below(2) == 0 {
            edges[self.below(6) as usize]
        } else {
            self.0.random()
        }) & (u64::MAX >> (64 - width))
    }

    fn digits(&mut self, most: u64) -> String {
        let (count, kinds) = (
            if self.below(2) == 0 {
                most
            } else {
                self.below(most + 1)
            },
            self.pick(&["0123456789", "09", "9", "0001"]),
        );
        (0..count)
            .map(|_| kinds.as_bytes()[self.below(kinds.len() as u64) as usize] as char)
            .collect()
    }

    fn hex(&mut self, most: u64) -> String {
        (0..self.below(most + 1))
            .map(|_| {
                format!(
                    "{:02x}",
                    [0, 0x20, 0x27, 0x5c, self.below(256)][self.below(5) as usize]
                )
            })
            .collect()
    }

    fn text(&mut self, most: u64) -> String {
        let characters = [
            "a", "Z", " ", "'", "\"", "\\", "\0", "\n", "%", "é", "ß", "Ж", "Ω", "中", "表", "ソ",
            "한", "€", "😀", "\u{feff}",
        ];
        let text: String = (0..self.below(most + 1))
            .map(|_| self.pick(&characters))
            .collect();
        format!(
            "_utf8mb4 X'{}'",
            text.bytes()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
        )
    }

    fn double(&mut self) -> String {
        let (wild, tame) = (
            f64::from_bits(self.0.random()),
            self.0.random_range(-1e6..1e6_f64),
        );
        format!(
            "{:e}",
            [
                if wild.is_finite() { wild } else { 0.0 },
                tame,
                (tame * 100.0).round() / 100.0
            ][self.below(3) as usize]
        )
    }

    fn date(&mut self) -> String {
        format!(
            "{:04}-{:02}-{:02}",
            [0, 1, 9999, self.below(10000)][self.below(4) as usize],
            self.below(13),
            self.below(32)
        )
    }

    fn clock(&mut self, hours: u64, precision: u64) -> String {
        format!(
            "{:02}:{:02}:{:02}.{:0<6}",
            self.below(hours),
            self.below(60),
            self.below(60),
            self.digits(precision)
        )
    }

    fn json(&mut self, depth: u64, typed: bool) -> String {
        let kind = self.below(if depth == 0 { 9 } else { 13 });
        let mut several = |keyed: bool| {
            let item = |dice: &mut Self| {
                format!(
                    "{}{}",
                    if keyed {
                        dice.text(3) + ", "
                    } else {
                        String::new()
                    },
                    dice.json(depth - 1, typed)
                )
            };
            (0..self.below(5))
                .map(|_| item(self))
                .collect::<Vec<_>>()
                .join(", ")
        };
        match kind {
            9 | 10 => format!("JSON_ARRAY({})", several(false)),
            11 | 12 => format!("JSON_OBJECT({})", several(true)),
            0 => self.pick(&["NULL", "TRUE", "FALSE", "'2024-01-02'"]),
            1 => (self.bits(64) as i64 >> self.below(64)).to_string(),
            2 => self.double(),
            3 => format!("{}0.{}0", self.digits(30), self.digits(25)),
            4 if typed => format!("DATE '{}-02-28'", 1000 + self.below(9000)),
            5 if typed => format!(
                "CAST('{}{}' AS TIME(6))",
                self.pick(&["", "-"]),
                self.clock(838, 6)
            ),
            6 if typed => format!("CAST('2001-12-31 {}' AS DATETIME(6))", self.clock(24, 6)),
            7 if typed => format!("CAST(X'{}' AS BINARY)", self.hex(100)),
            _ => self.text(8),
        }
    }

    /// Every type, each with random parameters.
    pub fn types(&mut self, source: &str, charsets: &[String]) -> Vec<(String, Generator)> {
        let mut types: Vec<(String, Generator)> = Vec::new();
        let mut add =
            |declaration: String, generator: Generator| types.push((declaration, generator));
        for (name, width) in [
            ("TINYINT", 8),
            ("SMALLINT", 16),
            ("MEDIUMINT", 24),
            ("INT", 32),
            ("BIGINT", 64),
        ] {
            add(
                name.into(),
                Box::new(move |dice| {
                    ((dice.bits(width) << (64 - width)) as i64 >> (64 - width)).to_string()
                }),
            );
            add(
                format!("{name} {}", self.pick(&["UNSIGNED", "ZEROFILL"])),
                Box::new(move |dice| dice.bits(width).to_string()),
            );
            let (precision, bits) = (1 + self.below(65), 1 + self.below(64));
            let scale = self.below(precision.min(30) + 1);
            add(
                format!("DECIMAL({precision},{scale})"),
                Box::new(move |dice| {
                    format!(
                        "'{}0{}.{}'",
                        dice.pick(&["", "-"]),
                        dice.digits(precision - scale),
                        dice.digits(scale)
                    )
                }),
            );
            add(
                format!("BIT({bits})"),
                Box::new(move |dice| dice.bits(bits).to_string()),
            );
        }
        for precision in 0..=6 {
            add(
                format!("TIME({precision})"),
                Box::new(move |dice| {
                    format!("'{}{}'", dice.pick(&["", "-"]), {
                        let hours = [1, 838][dice.below(2) as usize];
                        dice.clock(hours, precision)
                    })
                }),
            );
            add(
                format!("DATETIME({precision})"),
                Box::new(move |dice| format!("'{} {}'", dice.date(), dice.clock(24, precision))),
            );
            add(
                format!("TIMESTAMP({precision}) NULL"),
                Box::new(move |dice| {
                    format!(
                        "FROM_UNIXTIME({}.{}0)",
                        dice.bits(31).max(1),
                        dice.digits(precision)
                    )
                }),
            );
        }
        for name in ["FLOAT", "DOUBLE", "FLOAT(12,4)", "DOUBLE(30,10)"] {
            add(name.into(), Box::new(Dice::double));
        }
        for name in [
            "BINARY(9)",
            "VARBINARY(300)",
            "TINYBLOB",
            "BLOB",
            "MEDIUMBLOB",
            "LONGBLOB",
        ] {
            add(name.into(), Box::new(|dice| format!("X'{}'", dice.hex(9))));
        }
        for charset in charsets {
            let (kind, charset) = (
                self.pick(&[
                    "CHAR(9)",
                    "CHAR(100)",
                    "VARCHAR(9)",
                    "VARCHAR(100)",
                    "TINYTEXT",
                    "TEXT",
                    "LONGTEXT",
                ]),
                charset.clone(),
            );
            add(
                format!("{kind} CHARACTER SET {charset}"),
                Box::new(move |dice| format!("CONVERT({} USING {charset})", dice.text(9))),
            );
        }
        let labels = |count: u64| {
            (0..count)
                .map(|number| format!("'l{number}'"))
                .collect::<Vec<_>>()
                .join(",")
        };
        let (choices, members) = (1 + self.below(400), 1 + self.below(63));
        add(
            format!("ENUM({})", labels(choices)),
            Box::new(move |dice| dice.below(choices + 1).to_string()),
        );
        add(
            format!("SET({})", labels(members)),
            Box::new(move |dice| dice.bits(members).to_string()),
        );
        add("DATE".into(), Box::new(|dice| format!("'{}'", dice.date())));
        add(
            "YEAR".into(),
            Box::new(|dice| {
                Some(dice.bits(8))
                    .map_or(0, |year| if year == 0 { 0 } else { 1900 + year })
                    .to_string()
            }),
        );
        add(
            "GEOMETRY".into(),
            Box::new(|dice| {
                format!(
                    "LINESTRING(POINT({}, 1), POINT(2, {}))",
                    dice.double(),
                    dice.double()
                )
            }),
        );
        let typed = !source.starts_with("mariadb");
        add(
            "JSON".into(),
            Box::new(move |dice| {
                format!("JSON_EXTRACT(JSON_ARRAY({}), '$[0]')", dice.json(3, typed))
            }),
        );
        if source == "9" {
            add(
                "VECTOR(4)".into(),
                Box::new(|dice| {
                    format!(
                        "STRING_TO_VECTOR('[{}.5, -{}e-3]')",
                        dice.below(99),
                        dice.below(99)
                    )
                }),
            );
        }
        if source.starts_with("mariadb") {
            add(
                "INET6".into(),
                Box::new(|dice| format!("'{:x}::{:x}'", dice.bits(16), dice.bits(16))),
            );
            add(
                "INET4".into(),
                Box::new(|dice| format!("'{}.0.{}.0'", dice.bits(8), dice.bits(8))),
            );
            add(
                "UUID".into(),
                Box::new(|dice| {
                    format!(
                        "'{:08x}-0102-{}304-{}506-{:012x}'",
                        dice.bits(32),
                        dice.pick(&[1, 4, 7]),
                        dice.pick(&[0, 8]),
                        dice.bits(48)
                    )
                }),
            );
        }
        types
    }
}
