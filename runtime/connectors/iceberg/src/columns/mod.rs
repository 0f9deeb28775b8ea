//! A target's columns and values in Iceberg's forms.
//!
//! Each column has the exact type if there is one that every engine reads. A value which that type
//! cannot hold, such as a zero date, is NULL there, and its text is in the column's *text column*.

pub mod arrays;
pub mod cell;
pub mod evolution;
pub mod form;
pub mod layout;
mod times;

use std::fmt::Display;

use tailrace_core::{fault::Fault, target::Target};

pub const TEXT_SUFFIX: &str = "__text";

/// The name of a column's text column. It is part of the stored format.
pub fn text_column(name: &str) -> String {
    format!("{name}{TEXT_SUFFIX}")
}

/// Says that the table cannot take the target's rows as it is.
pub fn misfit(target: &Target, what: impl Display) -> Fault {
    Fault::misfit(&target.name, what).of_table(&target.source)
}
