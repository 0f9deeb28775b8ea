//! The rules for `spec.operations`.

use std::collections::BTreeSet;

use super::{
    field::{check_patterns, exactly_one, is_key_character, require},
    source::{check_reachable, check_startup},
};
use crate::{
    invalid::Invalid,
    operation::{Operation, is_error_id},
    source::Source,
    spec::CdcJobSpec,
    startup::{Startup, StartupMode},
};

pub fn check(spec: &CdcJobSpec) -> Result<(), Invalid> {
    require(
        spec.operations.len() <= 100,
        "spec.operations",
        "has over 100 entries; remove those that have run",
    )?;
    let mut names = BTreeSet::new();
    for (index, operation) in spec.operations.iter().enumerate() {
        let field = format!("spec.operations[{index}]");
        require(
            names.insert(&operation.name),
            format!("{field}.name"),
            "must be a name that no other operation has",
        )?;
        check_operation(&field, operation, &spec.source)?;
    }
    Ok(())
}

fn check_operation(field: &str, operation: &Operation, source: &Source) -> Result<(), Invalid> {
    let Operation {
        name,
        recopy,
        skip,
        reset,
        savepoint,
        verify,
        repair,
    } = operation;
    let plain = name.len() <= 128
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_key_character);
    require(
        plain,
        format!("{field}.name"),
        "must be up to 128 letters, digits, '-', '_' and '.', from a letter or a digit",
    )?;
    let given = [
        recopy.is_some(),
        skip.is_some(),
        reset.is_some(),
        savepoint.is_some(),
        verify.is_some(),
        repair.is_some(),
    ];
    require(
        exactly_one(&given),
        field,
        "needs exactly one of recopy, skip, reset, savepoint, verify and repair",
    )?;
    if let Some(tables) = recopy {
        check_patterns(&format!("{field}.recopy"), tables)?;
    }
    if let Some(tables) = verify {
        check_patterns(&format!("{field}.verify"), tables)?;
    }
    if let Some(tables) = repair {
        check_patterns(&format!("{field}.repair"), tables)?;
    }
    if let Some(id) = skip {
        require(
            is_error_id(id),
            format!("{field}.skip"),
            "must be an errorId from the job's status or log, such as row-0123456789abcdef",
        )?;
    }
    if let Some(reset) = reset {
        check_reset(&format!("{field}.reset"), reset, source)?;
    }
    Ok(())
}

fn check_reset(field: &str, reset: &Startup, source: &Source) -> Result<(), Invalid> {
    let mode_field = format!("{field}.mode");
    let restarts = !matches!(
        reset.mode,
        StartupMode::SnapshotOnly | StartupMode::Savepoint
    );
    require(restarts, &mode_field, "cannot be SnapshotOnly or Savepoint")?;
    check_startup(field, reset)?;
    check_reachable(&mode_field, source, reset)
}
