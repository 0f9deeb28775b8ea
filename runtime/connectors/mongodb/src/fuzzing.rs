//! The parsers behind one call each, for the fuzz targets. None may panic, whatever it is given.
//! Each returns how much it understood.

#[cfg(test)]
mod damage;

use ::bson::RawDocument;

use crate::{document, position};

/// Reads a document as a row.
pub fn bson(input: &[u8]) -> usize {
    let Ok(raw) = RawDocument::from_bytes(input) else {
        return 0;
    };
    document::key(raw).values().count() + document::row(raw).values().count()
}

/// Reads each line as a cluster time or a resume token.
pub fn positions(input: &[u8]) -> usize {
    let mut understood = 0;
    for time in String::from_utf8_lossy(input)
        .lines()
        .filter_map(position::parse)
    {
        assert_eq!(position::parse(&position::show(time)), Some(time));
        understood += 1;
    }
    understood
}

#[cfg(test)]
mod tests {
    use super::damage::assert_withstands;

    #[test]
    fn damaged_inputs_cause_no_panic() {
        let document = include_bytes!("../fixtures/wire/bson");
        assert_eq!(super::bson(document), 4);
        assert_withstands(super::bson, document, 5000);
        let positions = include_bytes!("../fixtures/wire/positions");
        assert_withstands(super::positions, positions, 2000);
    }
}
