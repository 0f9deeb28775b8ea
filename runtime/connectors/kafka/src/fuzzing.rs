//! The reader of record batches behind one call, for the fuzz targets. It may not panic, whatever
//! it is given.

#[cfg(test)]
mod damage;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;

use crate::consumer::Compacted;

/// Reads the records of a fetch. Returns how many keys they leave.
pub fn batches(input: &[u8]) -> usize {
    let fetched = PartitionData::default().with_records(Some(Bytes::copy_from_slice(input)));
    let mut partition = Compacted::new("ledger", 0);
    partition.absorb(fetched, 0);
    partition.values.len()
}

#[cfg(test)]
mod tests {
    use super::{damage::assert_withstands, *};

    const LEDGER: &[u8] = include_bytes!("../fixtures/wire/kafka-batches");

    #[test]
    fn damaged_inputs_cause_no_panic() {
        assert_eq!(batches(LEDGER), 5);
        assert_withstands(batches, LEDGER, 5000);
    }

    /// The checksum does not cover it.
    #[test]
    fn an_offset_with_no_next_is_refused() {
        assert_eq!(
            batches(&[&i64::MAX.to_be_bytes()[..], &LEDGER[8..]].concat()),
            0
        );
    }
}
