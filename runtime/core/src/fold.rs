//! Folds the values that a collation may take for equal into the same bytes.
//!
//! The folding is far coarser than any collation, so it needs to know none: values that fold apart
//! are certainly different. It keeps which letters a text has, but not their case, order or number,
//! as some collations take `ccs` for `cscs`, `i` for `j` or `y`, and `v` for `u` or `w`. It keeps
//! the digits but for zeros, as some take `01` for `1`. It drops the rest, which some ignore.

use crate::{charset, row::Value, table::Column};

/// Whether equal values are certain to fold alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fold {
    Certain,
    Guess,
}

/// Appends the folded value.
pub fn fold(column: &Column, value: Value<'_>, out: &mut Vec<u8>) -> Fold {
    if column.compares_bytewise() {
        value.pack(out);
        return Fold::Certain;
    }
    let Value::Bytes(text) = value else {
        value.pack(out);
        return Fold::Guess;
    };
    if !is_plain_text(column, text) {
        out.extend(text.iter().map(u8::to_ascii_lowercase));
        return Fold::Guess;
    }
    let mut letters = 0_u32;
    for byte in text {
        match byte.to_ascii_lowercase() {
            digit @ b'1'..=b'9' => out.push(digit),
            b'j' | b'y' => letters |= 1 << (b'i' - b'a'),
            b'v' | b'w' => letters |= 1 << (b'u' - b'a'),
            letter @ b'a'..=b'z' => letters |= 1 << (letter - b'a'),
            _ => {}
        }
    }
    out.extend(letters.to_be_bytes());
    Fold::Certain
}

fn is_plain_text(column: &Column, text: &[u8]) -> bool {
    let Some(collation) = column.collation.as_deref() else {
        return false;
    };
    let extends_ascii =
        charset::is_utf8(collation) || matches!(charset::charset_of(collation), "latin1" | "ascii");
    extends_ascii && collation != charset::LOOSE && text.is_ascii()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(collation: &str, text: &str) -> (Vec<u8>, Fold) {
        let column = Column {
            collation: Some(collation.into()),
            ..Column::text("c", None)
        };
        let mut out = Vec::new();
        let certainty = fold(&column, Value::Bytes(text.as_bytes()), &mut out);
        (out, certainty)
    }

    #[test]
    fn text_that_some_collation_takes_for_equal_folds_alike_or_is_a_guess() {
        let collated = |text| folded("utf8mb4_0900_ai_ci", text);
        for (a, b) in [("Ab", "aB "), ("ccs", "cscs"), ("Jw-01", "iv1")] {
            assert_eq!(collated(a), collated(b));
            assert_eq!(collated(a).1, Fold::Certain);
        }
        assert_ne!(collated("SO-12"), collated("SO-21"));
        assert_ne!(folded(charset::EXACT, "a"), folded(charset::EXACT, "A"));
        assert_eq!(collated("Zoë").1, Fold::Guess);
        assert_eq!(folded(charset::LOOSE, "1 day").1, Fold::Guess);
    }
}
