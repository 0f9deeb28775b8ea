//! Whether an ALTER can be followed by definitions alone, where the sink cannot repeat its text.
//!
//! It can if every surviving column keeps its values, each new one has a known default, and rows
//! keep their keys. A transform means what its names mean now, so it must be untouched as well.
//! Otherwise the table is snapshotted again.

use tailrace_core::{
    charset::charset_of,
    ddl::Mirroring,
    schema_change::AlterEffects,
    table::{Column, DataType, TableDef, same_name},
    target::Target,
};
use tailrace_transform::portable;

use crate::scope::Destination;

/// The most characters of four bytes each that fit a length of two bytes.
const CHARACTERS_IN_64_KIB: u32 = 16_383;

/// The change from one definition to the next, if the sink can make it.
pub fn plan(old: &Destination, new: &Destination, effects: &AlterEffects) -> Option<Mirroring> {
    if effects.removes_rows
        || coerced_columns(new, effects).next().is_some()
        || !knows_new_values(new, effects)
    {
        return None;
    }
    let (before, after) = (&old.target.def, &new.target.def);
    let mut renamed = effects.renamed_columns.clone();
    renamed.retain(|(from, to)| carries(old, from) && carries(new, to));
    let mut dropped = Vec::new();
    for Column { name, .. } in &before.columns {
        let is_renamed = renamed.iter().any(|(from, _)| from == name);
        let is_taken =
            effects.added_columns.contains(name) || renamed.iter().any(|(_, to)| to == name);
        if carries(old, name) && !is_renamed && (is_taken || !carries(new, name)) {
            dropped.push(name.clone());
        }
    }
    let change = Mirroring {
        before: before.clone(),
        renamed,
        dropped,
    };

    let (source_before, source_after) = (old.target.as_read(), new.target.as_read());
    let survives = |now: &Column| match change.origin(&now.name) {
        None => effects.added_columns.contains(&now.name),
        Some(then) if carries(new, &now.name) => {
            let both =
                column(&source_before.def, &then.name).zip(column(&source_after.def, &now.name));
            both.is_some_and(|(then, now)| keeps_values(then, now))
        }
        Some(then) => keeps_values(then, now),
    };
    let keeps_named = match (&old.mapping, &new.mapping) {
        (Some(old), Some(new)) => old
            .named()
            .zip(new.named())
            .all(|(then, now)| keeps_values(then, now)),
        _ => true,
    };
    let old_key = old.target.key.iter().map(|&at| before.columns.get(at));
    let origins_of_key = new
        .target
        .key
        .iter()
        .map(|&at| change.origin(&after.columns[at].name));
    let fits = after.columns.iter().all(survives)
        && keeps_named
        && origins_of_key.eq(old_key)
        && before.foreign_keys == after.foreign_keys;
    if fits { Some(change) } else { None }
}

/// Whether each row's key has the same columns, with the same bytes.
pub fn keeps_key(old: &Target, new: &Target) -> bool {
    let is_same = |(&then, &now): (&usize, &usize)| {
        let (then, now) = (&old.def.columns[then], &new.def.columns[now]);
        then.name == now.name && then.is_spelt_as(now) && keeps_values(then, now)
    };
    old.key.len() == new.key.len() && old.key.iter().zip(&new.key).all(is_same)
}

/// Whether the transform gives each row what it gave before.
pub fn keeps_transform(old: &Destination, new: &Destination, effects: &AlterEffects) -> bool {
    let (Some(old), Some(new)) = (&old.mapping, &new.mapping) else {
        return old.mapping.is_none() && new.mapping.is_none();
    };
    let renamed = effects
        .renamed_columns
        .iter()
        .flat_map(|(from, to)| [from, to]);
    let moved: Vec<_> = renamed.chain(&effects.added_columns).collect();
    let has_moved = |column: &Column| moved.iter().any(|name| same_name(name, &column.name));
    let is_same = |(then, now): (&Column, &Column)| {
        then.data_type == now.data_type && keeps_values(then, now)
    };
    !new.named().any(has_moved) && old.read().zip(new.read()).all(is_same)
}

/// Whether it is known what the rows that were there got in each new column that the sink is to
/// have.
pub fn knows_new_values(new: &Destination, effects: &AlterEffects) -> bool {
    let source = new.target.as_read();
    for name in &effects.added_columns {
        if new
            .mapping
            .as_ref()
            .is_some_and(|mapping| !mapping.carries(name))
        {
            continue;
        }
        let Some(added) = column(&source.def, name) else {
            return false;
        };
        if added.generated_sql.is_some() || portable::column(added).default_value().is_none() {
            return false;
        }
    }
    true
}

/// Those whose values the source may have changed, and that the sink's rows come of.
pub fn coerced_columns<'a>(
    new: &'a Destination,
    effects: &'a AlterEffects,
) -> impl Iterator<Item = &'a String> {
    effects
        .coerced_columns
        .iter()
        .filter(|name| match &new.mapping {
            Some(mapping) => {
                mapping.carries(name) || mapping.named().any(|column| column.name == **name)
            }
            None => true,
        })
}

/// The names that the table had before too, and under which a row may now have another value.
pub fn changed_columns(
    old: &Destination,
    new: &Destination,
    effects: &AlterEffects,
) -> Vec<String> {
    let (before, after) = (old.target.as_read(), new.target.as_read());
    let mut changed: Vec<_> = coerced_columns(new, effects).cloned().collect();
    for now in &after.def.columns {
        let Some(then) = column(&before.def, &now.name) else {
            continue;
        };
        let is_another = effects.added_columns.contains(&now.name)
            || effects
                .renamed_columns
                .iter()
                .any(|(_, to)| *to == now.name);
        let is_converted = !keeps_values(then, now) && !now.only_restricts(then);
        if carries(new, &now.name) && (is_another || is_converted) {
            changed.push(now.name.clone());
        }
    }
    changed
}

/// Whether the sink gets the source's column as it is.
fn carries(destination: &Destination, name: &str) -> bool {
    match &destination.mapping {
        Some(mapping) => mapping.carries(name),
        None => destination
            .target
            .def
            .columns
            .iter()
            .any(|column| column.name == name),
    }
}

fn column<'a>(def: &'a TableDef, name: &str) -> Option<&'a Column> {
    def.find(name).map(|at| &def.columns[at])
}

pub fn keeps_values(old: &Column, new: &Column) -> bool {
    let [from, to] = [old, new].map(|column| column.collation.as_deref().map(charset_of));
    let keeps_characters = from == to || (from.is_some() && to == Some("utf8mb4"));
    widens(old, new) && keeps_characters && old.generated_sql == new.generated_sql
}

fn widens(old: &Column, new: &Column) -> bool {
    use DataType::{
        Blob, DateTime, Decimal, Double, Enum, Float, Int, Numeric, Set, String, Time, Timestamp,
    };
    match (&old.data_type, &new.data_type) {
        // A number of digits in the type would round.
        (Float, Float) | (Float | Double, Double) => {
            old.type_sql == new.type_sql || !new.type_sql.contains('(')
        }
        (
            Int {
                bytes: from,
                unsigned: true,
            },
            Int {
                bytes: to,
                unsigned: false,
            },
        ) => from < to,
        (
            Int {
                unsigned: false, ..
            },
            Int { unsigned: true, .. },
        ) => false,
        (Int { bytes: from, .. }, Int { bytes: to, .. }) => from <= to,
        (
            &Decimal {
                precision: old_digits,
                scale: old_scale,
            },
            &Decimal {
                precision: digits,
                scale,
            },
        ) => {
            old_scale <= scale
                && old_digits.saturating_sub(old_scale) <= digits.saturating_sub(scale)
        }
        (Decimal { .. }, Numeric) => true,
        (Time(from), Time(to))
        | (DateTime(from), DateTime(to))
        | (Timestamp(from), Timestamp(to)) => from <= to,
        (
            String { length: from, .. },
            String {
                length: to,
                fixed: false,
            },
        ) => from <= to,
        // Padding is part of a binary value, and no part of a text.
        (
            String {
                length: from,
                fixed: true,
            },
            String {
                length: to,
                fixed: true,
            },
        ) => from == to || (from < to && new.collation.is_some()),
        (String { length, .. }, Blob { length_bytes }) => {
            *length_bytes > 2 || (*length_bytes == 2 && *length <= CHARACTERS_IN_64_KIB)
        }
        (Blob { length_bytes: from }, Blob { length_bytes: to }) => from <= to,
        (Enum(some), Enum(all)) => some.iter().all(|label| all.contains(label)),
        (Set(some), Set(all)) => all.iter().filter(|label| some.contains(label)).eq(some),
        (old, new) => old == new,
    }
}
