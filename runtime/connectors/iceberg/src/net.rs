//! The net effect of a run of changes on the rows that a table has.

use std::collections::{HashMap, hash_map::Entry};

use tailrace_core::{
    change::Change,
    fault::{Fault, Reason, Result},
    row::{Row, Value},
    target::Target,
};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use crate::columns::{layout::Layout, misfit};

/// A row's key, or all of it if there is none, [packed](Layout::identity).
pub type Identity = Box<[u8]>;

/// What the table may have under an identity, and what becomes of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// Whatever has the key goes.
    All,
    /// Nothing may have the key.
    Forbidden,
    /// With no key: so many of the equal rows go. `must_exist` of them are sure to be there.
    Some { rows: u64, must_exist: u64 },
}

/// The rows to be written under an identity.
pub struct Addition {
    pub row: Row,
    pub copies: u64,
    /// The identity of the table's row that has the values which this one lacks.
    pub origin: Option<Identity>,
}

/// All that the run does under one identity.
pub struct Effect {
    pub removal: Removal,
    pub addition: Option<Addition>,
}

/// By identity.
#[derive(Default)]
pub struct NetEffect {
    pub effects: HashMap<Identity, Effect, Xxh3DefaultBuilder>,
    /// About how much memory it holds, with the blobs that its rows lie in.
    pub bytes: usize,
}

const EFFECT_BYTES: usize = 2 * size_of::<(Identity, Effect)>();

/// Says that two rows have one key.
pub fn clash(target: &Target) -> Fault {
    let message = format!(
        "a row of {} has the key of another row in {}; give the rows keys that differ, as by a \
         primaryKey that names the shard",
        target.source, target.name
    );
    Fault::intervene(Reason::TargetMisfit, message).of_table(&target.source)
}

impl NetEffect {
    /// `target` is the change's own, which the layout suits.
    pub fn apply(&mut self, layout: &Layout, target: &Target, change: Change) -> Result<()> {
        let identity = |row: &Row| {
            let why = "got a change that does not say which row it is about; set binlog_row_image \
                       to FULL, or the table's REPLICA IDENTITY";
            layout.identity(row).ok_or_else(|| misfit(target, why))
        };
        let old = change.before.as_ref().map(identity).transpose()?;
        let mut row = change.after;
        if change.partial && old.is_none() {
            row = row.map(|row| with_defaults(target, &row)).transpose()?;
        }
        let new = row.as_ref().map(identity).transpose()?;
        let images = change.before.iter().chain(&row);
        self.bytes += images.map(Row::size_bytes).sum::<usize>();
        if target.key.is_empty() {
            if let Some(old) = old {
                self.remove_copy(old, !change.may_exist);
            }
            if let Some((new, row)) = new.zip(row) {
                self.add_copy(new, row);
            }
            return Ok(());
        }

        let is_guarded = target.guards_keys && !change.may_exist && old != new;
        let mut origin = None;
        if let Some(old) = old {
            let lacks_values = change.partial && row.as_ref().is_some_and(is_partial);
            let is_untouched = lacks_values && !self.effects.contains_key(&old);
            if is_untouched {
                origin = Some(old.clone());
            }
            let earlier = self.effect(old, Removal::All).addition.take();
            if lacks_values && !is_untouched {
                // With none, the row has been deleted, and the change finds nothing.
                row = row.zip(earlier).map(|(row, earlier)| {
                    let row = row.over(&earlier.row);
                    origin = earlier.origin.filter(|_| is_partial(&row));
                    row
                });
                self.bytes += row.as_ref().map_or(0, Row::size_bytes);
            }
        }
        let Some((new, row)) = new.zip(row) else {
            return Ok(());
        };
        let removal = if is_guarded {
            Removal::Forbidden
        } else {
            Removal::All
        };
        let copies = 1;
        let displaced = self.effect(new, removal).addition.replace(Addition {
            row,
            copies,
            origin,
        });
        if is_guarded && displaced.is_some() {
            return Err(clash(target));
        }
        Ok(())
    }

    /// Only the first change under an identity says what the table has there.
    fn effect(&mut self, identity: Identity, removal: Removal) -> &mut Effect {
        match self.effects.entry(identity) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                self.bytes += EFFECT_BYTES + unknown.key().len();
                let addition = None;
                unknown.insert(Effect { removal, addition })
            }
        }
    }

    fn copies(&mut self, identity: Identity) -> &mut Effect {
        let (rows, must_exist) = (0, 0);
        self.effect(identity, Removal::Some { rows, must_exist })
    }

    fn add_copy(&mut self, identity: Identity, row: Row) {
        let (copies, origin) = (0, None);
        let addition = &mut self.copies(identity).addition;
        addition
            .get_or_insert(Addition {
                row,
                copies,
                origin,
            })
            .copies += 1;
    }

    fn remove_copy(&mut self, identity: Identity, is_sure: bool) {
        let Effect { removal, addition } = self.copies(identity);
        match (addition, removal) {
            (
                Some(Addition {
                    copies: copies @ 1..,
                    ..
                }),
                _,
            ) => *copies -= 1,
            (_, Removal::Some { rows, must_exist }) => {
                *rows += 1;
                *must_exist += u64::from(is_sure);
            }
            _ => {}
        }
    }
}

fn is_partial(row: &Row) -> bool {
    row.values().any(|value| value == Value::Absent)
}

/// An insert leaves out the columns that got their defaults, under `binlog_row_image=MINIMAL`.
fn with_defaults(target: &Target, row: &Row) -> Result<Row> {
    let mut packed = Vec::new();
    for (at, column) in target.def.columns.iter().enumerate() {
        if row.get(at) != Value::Absent {
            row.get(at).pack(&mut packed);
            continue;
        }
        let name = &column.name;
        let why = || format!("got a row with no value for {name}; set binlog_row_image to FULL");
        let default = column
            .default_value()
            .ok_or_else(|| misfit(target, why()))?;
        packed.extend_from_slice(default.packed());
    }
    Ok(Row::from_packed(packed))
}
