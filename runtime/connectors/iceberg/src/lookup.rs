//! Finds rows in a table's own files, by their identities.
//!
//! Nothing is remembered between commits, so no other writer can make it wrong. The bounds of an
//! identity's first field rule out most files and row groups, and of the rest only the identity's
//! columns are read.

use std::collections::HashMap;

use futures::TryStreamExt;
use iceberg::spec::DataFile;
use tailrace_core::fault::Result;
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

use crate::{
    columns::{
        cell::is_within_bounds,
        layout::{Layout, Projection},
    },
    files::scan::{Bounds, Group, Scan, bounds_of_file},
    net::Identity,
};

/// A search for some identities.
pub struct Search {
    /// Sorted.
    identities: Vec<Identity>,
    places: HashMap<Identity, usize, Xxh3DefaultBuilder>,
    projection: Projection,
    /// The id of the field whose bounds narrow it, if they can.
    bounded_by: Option<i32>,
}

/// Those of all the group's rows, in their order.
pub async fn identities_in(layout: &Layout, scan: &Scan, group: &Group) -> Result<Vec<Identity>> {
    let projection = layout.identities();
    let (mut identities, mut packed) = (Vec::new(), Vec::new());
    let mut batches = scan.read(group, &projection.fields, None).await?;
    while let Some(batch) = batches.try_next().await? {
        let cells = projection.read(&batch)?;
        for row in 0..batch.num_rows() {
            cells.identity(row, &mut packed);
            identities.push(packed.as_slice().into());
        }
    }
    Ok(identities)
}

impl Search {
    /// They must be sorted.
    pub fn new(layout: &Layout, identities: Vec<Identity>) -> Self {
        let are_bounded = identities.iter().all(|identity| is_within_bounds(identity));
        let leading = layout.leading_field().filter(|_| are_bounded);
        Self {
            places: identities.iter().cloned().zip(0..).collect(),
            identities,
            projection: layout.identities(),
            bounded_by: leading.map(|field| field.id),
        }
    }

    pub fn place_of(&self, identity: &[u8]) -> Option<usize> {
        self.places.get(identity).copied()
    }

    fn may_be_within(&self, bounds: Bounds) -> bool {
        let Some((lower, upper)) = bounds else {
            return !self.identities.is_empty();
        };
        let first = self
            .identities
            .partition_point(|identity| **identity < *lower);
        let first = self.identities.get(first);
        first.is_some_and(|identity| **identity <= *upper || identity.starts_with(&upper))
    }

    pub fn may_be_in(&self, file: &DataFile) -> bool {
        self.may_be_within(self.bounded_by.and_then(|id| bounds_of_file(file, id)))
    }

    /// The group's rows that have one of the identities, deleted or not: each one's position in the
    /// file, with the place of its identity.
    pub async fn in_group(&self, scan: &Scan, group: &Group) -> Result<Vec<(u64, usize)>> {
        let mut rows = Vec::new();
        if self.may_be_within(self.bounded_by.and_then(|id| scan.bounds(group, id))) {
            let mut batches = scan.read(group, &self.projection.fields, None).await?;
            let (mut position, mut packed) = (group.rows.start, Vec::new());
            while let Some(batch) = batches.try_next().await? {
                let cells = self.projection.read(&batch)?;
                for row in 0..batch.num_rows() {
                    cells.identity(row, &mut packed);
                    rows.extend(self.place_of(&packed).map(|place| (position, place)));
                    position += 1;
                }
            }
            tokio::task::yield_now().await;
        }
        Ok(rows)
    }
}
