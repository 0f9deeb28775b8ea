//! The readers of users' files behind one call each, for the fuzz targets and the property tests.
//! Each returns how much it accepted, and panics only if a property does not hold.

#[cfg(test)]
mod damage;

use tailrace_core::fault::Remedy;
use tailrace_crds::{
    GoDuration,
    budget::Budget,
    manifest::Manifests,
    message::printable,
    selection::{Patterns, Routes},
};
use tailrace_import::Settings;
use tailrace_transform::{
    Recipe,
    language::{on_large_stack, parse_condition, parse_select},
};

const MAX_MESSAGE_BYTES: usize = 12 << 10;
const MAX_LINES: usize = 10;

fn assert_fit_to_show(message: &str) {
    assert!(message.len() <= MAX_MESSAGE_BYTES, "{message}");
    assert_eq!(printable(message), message);
    // What a panic on the thread for expressions turns into.
    assert!(
        !message.ends_with("could not be parsed; simplify it"),
        "{message}"
    );
}

/// Reads it as a job file, and each of its first lines as a pattern, a duration and an expression.
pub fn job(input: &[u8]) -> usize {
    let read = || {
        let text = String::from_utf8_lossy(input);
        manifests(input) + text.lines().take(MAX_LINES).map(field).sum::<usize>()
    };
    on_large_stack("the input", read).expect("a parser panicked")
}

fn manifests(input: &[u8]) -> usize {
    let mut manifests = Manifests::default();
    if let Err(invalid) = manifests.add_file("job.yaml", input) {
        assert_fit_to_show(&invalid.to_string());
        return 0;
    }
    for (_, job) in &manifests.jobs {
        // Validation compiles nothing, and must still find all that compiling would.
        assert!(Patterns::new(&job.spec.source.tables, false).is_ok());
        let routes = Routes::new(&job.spec.routes, false).expect("valid routes do not compile");
        routes.destination("shop", "orders");
        if let Err(fault) = Recipe::check(&job.spec.transforms, &mut Budget::default()) {
            assert_fit_to_show(&fault.message);
        }
    }
    manifests.jobs.len()
}

fn field(text: &str) -> usize {
    let mut accepted = usize::from(GoDuration::from(text).get().is_some());
    let mut budget = Budget::default();
    let texts = [text.to_owned()];
    let pattern = Patterns::check(&texts, &mut budget).map_err(|(_, why)| why);
    if pattern.is_ok() {
        let patterns = Patterns::new(&texts, false).expect("a valid pattern does not compile");
        patterns.matches("shop_1", "größe");
    }
    let errors = [
        pattern.err(),
        parse_select(text, &mut budget).err(),
        parse_condition(text, &mut budget).err(),
    ];
    for error in errors {
        match error {
            Some(why) => assert_fit_to_show(&why),
            None => accepted += 1,
        }
    }
    accepted
}

/// Imports it, in the format that it is told to be in.
pub fn import(input: &[u8]) -> usize {
    match tailrace_import::import(input, &Settings::default()) {
        Ok(imported) => {
            for note in &imported.notes {
                assert_fit_to_show(note);
            }
            let loaded = Manifests::default().add_file("imported", imported.yaml.as_bytes());
            assert_eq!(loaded, Ok(()));
            1
        }
        Err(fault) => {
            assert_eq!(fault.remedy, Remedy::Edit);
            assert_fit_to_show(&fault.message);
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::{damage::assert_withstands, *};

    fn files(folder: &str) -> Vec<Vec<u8>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("fixtures")
            .join(folder);
        let entries = folder.read_dir().unwrap();
        let files: Vec<_> = entries
            .map(|entry| std::fs::read(entry.unwrap().path()).unwrap())
            .collect();
        assert!(!files.is_empty());
        files
    }

    #[test]
    fn damaged_job_files_are_accepted_or_refused() {
        for file in files("examples") {
            assert_withstands(manifests, &file, 500);
        }
    }

    #[test]
    fn damaged_patterns_durations_and_expressions_are_accepted_or_refused() {
        for file in files("job") {
            for line in String::from_utf8(file).unwrap().lines() {
                assert_withstands(job, line.as_bytes(), 500);
            }
        }
    }

    #[test]
    fn damaged_files_of_other_programs_are_imported_or_refused() {
        for file in files("import") {
            assert_withstands(import, &file, 400);
        }
    }
}
