//! Which names a table can have. Each is part of a path, also where a catalog chooses the path.

use tailrace_core::{
    fault::{Fault, Reason, Result},
    table::TableName,
};
use tailrace_crds::message::line;

/// A file system's limit.
const MOST_BYTES: usize = 255;

/// Readers take a location for a URL, and do not agree on what these characters then mean.
const RESERVED: [char; 5] = ['/', '\\', '%', '#', '?'];

fn is_fit(name: &str) -> bool {
    !["", ".", ".."].contains(&name)
        && name.len() <= MOST_BYTES
        && !name.contains(RESERVED)
        && !name.contains(char::is_control)
}

pub fn vet(name: &TableName) -> Result<()> {
    if is_fit(&name.schema) && is_fit(&name.table) {
        return Ok(());
    }
    let message = format!(
        "{} cannot name an Iceberg table: a schema's or table's name is a folder's, so it has 1 to \
         {MOST_BYTES} bytes, is not `.` or `..`, and has no control character and none of / \\ % # \
         ?; give it another name in spec.routes",
        line(&name.to_string(), MOST_BYTES)
    );
    Err(Fault::intervene(Reason::UnsupportedTable, message))
}

/// Where a new table goes.
pub fn location(warehouse: &str, name: &TableName) -> Result<String> {
    vet(name)?;
    let warehouse = warehouse.trim_end_matches('/');
    Ok(format!("{warehouse}/{}/{}", name.schema, name.table))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_stays_in_its_own_folder() {
        let name = TableName::new("my shop", "é.$+");
        assert_eq!(
            location("s3://lake/", &name).unwrap(),
            "s3://lake/my shop/é.$+"
        );
        let long = "a".repeat(256);
        for name in [
            "", ".", "..", "a/b", "a\\b", "%2e", "a#1", "a?", "a\u{1f}b", &long,
        ] {
            assert!(
                location("/lake", &TableName::new(name, "t")).is_err(),
                "{name}"
            );
            assert!(
                location("/lake", &TableName::new("s", name)).is_err(),
                "{name}"
            );
        }
    }
}
