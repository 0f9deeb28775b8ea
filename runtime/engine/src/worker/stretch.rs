//! The hashes of a source's rows, a bounded stretch of their keys' hashes at a time.

/// One row of the source.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hashes {
    pub key: u64,
    pub row: u64,
}

/// What the source has of a row in the sink.
#[derive(Debug, PartialEq)]
pub enum Match {
    Same,
    /// Another row with its key.
    Changed,
    None,
}

/// Has the rows whose keys hash from `first` to `last`, which is lowered whenever there are too many.
pub struct Stretch {
    first: u64,
    last: u64,
    rows: Vec<Hashes>,
    /// For the first of each run of equal rows: how many of them the sink has.
    matched: Vec<u32>,
    room: usize,
}

impl Stretch {
    pub fn new(first: u64, room: usize) -> Self {
        Self {
            first,
            last: u64::MAX,
            rows: Vec::new(),
            matched: Vec::new(),
            room,
        }
    }

    /// Where the next begins, unless this one is the last.
    pub fn next(&self) -> Option<u64> {
        self.last.checked_add(1)
    }

    pub fn spans(&self, row: Hashes) -> bool {
        (self.first..=self.last).contains(&row.key)
    }

    pub fn add(&mut self, row: Hashes) {
        if !self.spans(row) {
            return;
        }
        self.rows.push(row);
        if self.rows.len() >= self.room {
            self.rows.sort_unstable();
            self.last = self.rows[self.room / 2].key;
            let last = self.last;
            self.rows.retain(|row| row.key <= last);
            // Only equal rows of a table with no key can keep it full.
            self.room = self.room.max(self.rows.len() * 3 / 2);
        }
    }

    /// Call once all of the source's rows are in.
    pub fn close(&mut self) {
        self.rows.sort_unstable();
        self.matched = vec![0; self.rows.len()];
    }

    /// Pairs a row with one of the source's that has no pair yet.
    pub fn pair(&mut self, row: Hashes) -> Match {
        let start = self.rows.partition_point(|other| *other < row);
        let taken = self.matched.get(start).map_or(0, |&count| count as usize);
        if self.rows.get(start + taken) == Some(&row) {
            self.matched[start] += 1;
            return Match::Same;
        }
        let mut neighbours = self.rows[start.saturating_sub(1)..].iter().take(2);
        if neighbours.any(|other| other.key == row.key && other.row != row.row) {
            Match::Changed
        } else {
            Match::None
        }
    }

    pub fn is_all_paired(&self) -> bool {
        self.matched
            .iter()
            .map(|&count| count as usize)
            .sum::<usize>()
            == self.rows.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(key: u64, row: u64) -> Hashes {
        Hashes { key, row }
    }

    #[test]
    fn stretches_hold_every_row_once_in_bounded_room() {
        let rows: Vec<_> = (0..1000_u64)
            .map(|number| row(number.wrapping_mul(0x9e37_79b9_7f4a_7c15), number))
            .collect();
        let (mut next, mut paired) = (Some(0), 0);
        while let Some(first) = next {
            let mut stretch = Stretch::new(first, 64);
            for &row in &rows {
                stretch.add(row);
                assert!(stretch.rows.len() < 64);
            }
            stretch.close();
            for &row in &rows {
                if stretch.spans(row) {
                    assert_eq!(stretch.pair(row), Match::Same);
                    paired += 1;
                }
            }
            assert!(stretch.is_all_paired());
            next = stretch.next();
        }
        assert_eq!(paired, rows.len());
    }

    #[test]
    fn equal_rows_are_counted() {
        let mut stretch = Stretch::new(0, 64);
        for added in [row(1, 1), row(1, 1), row(5, 7)] {
            stretch.add(added);
        }
        stretch.close();
        assert_eq!(stretch.pair(row(1, 1)), Match::Same);
        assert_eq!(stretch.pair(row(1, 1)), Match::Same);
        assert_eq!(stretch.pair(row(1, 1)), Match::None);
        assert_eq!(stretch.pair(row(5, 6)), Match::Changed);
        assert_eq!(stretch.pair(row(5, 8)), Match::Changed);
        assert_eq!(stretch.pair(row(6, 7)), Match::None);
        assert!(!stretch.is_all_paired());
    }
}
