//! The value of the job's own key: its lineage, its epoch and, from version 2 on, its mark.

use std::fmt;

use tailrace_core::{
    counter::{Epoch, Seal},
    fault::{Fault, Reason, Result},
};

const VERSION: u32 = 2;

/// Who may write, and how far their checkpoints have got.
#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    pub lineage: String,
    pub epoch: Epoch,
    pub mark: Option<Seal>,
}

impl Record {
    pub fn parse(value: &str) -> Result<Self> {
        let corrupt = || {
            Fault::intervene(
                Reason::CorruptLedger,
                "the job's key in Redis cannot be read; delete it",
            )
        };
        let number = |text: &str| text.parse::<u64>().map_err(|_| corrupt());
        match value.split(' ').collect::<Vec<_>>()[..] {
            ["1", lineage, epoch] => Ok(Self {
                lineage: lineage.into(),
                epoch: Epoch(number(epoch)?),
                mark: None,
            }),
            ["2", lineage, epoch, mark] => Ok(Self {
                lineage: lineage.into(),
                epoch: Epoch(number(epoch)?),
                mark: Some(Seal(number(mark)?)),
            }),
            [version, ..]
                if version
                    .parse::<u32>()
                    .is_ok_and(|version| version > VERSION) =>
            {
                Err(Fault::newer_format(
                    "the job's key in Redis",
                    version,
                    VERSION,
                ))
            }
            _ => Err(corrupt()),
        }
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            lineage,
            epoch,
            mark,
        } = self;
        match mark {
            None => write!(f, "1 {lineage} {epoch}"),
            Some(mark) => write!(f, "2 {lineage} {epoch} {mark}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_versions_1_and_2_open_and_a_newer_one_is_refused() {
        let first = include_str!("../fixtures/v1/redis-epoch");
        let second = include_str!("../fixtures/v1/redis-mark");
        for (stored, mark) in [(first, None), (second, Some(Seal(58)))] {
            let record = Record::parse(stored).unwrap();
            assert_eq!(
                record,
                Record {
                    lineage: "eebbf411c5d47e06".into(),
                    epoch: Epoch(7),
                    mark
                }
            );
            assert_eq!(record.to_string(), stored);
        }
        assert_eq!(
            Record::parse("3 more").unwrap_err().reason,
            Reason::NewerFormat
        );
        assert_eq!(
            Record::parse("2 less").unwrap_err().reason,
            Reason::CorruptLedger
        );
    }
}
