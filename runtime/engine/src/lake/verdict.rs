//! Decides from a table's mark whether a commit may be made.

use tailrace_core::{
    lake::{Drift, Label, Mark, Standing},
    sink::Defect,
    table::TableName,
};

/// What is to be done about a commit.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Make,
    IsMade,
    Refuse(Defect),
}

pub fn judge(table: &TableName, found: &Standing, label: &Label) -> Verdict {
    if found.mark.as_ref() == Some(&label.mark) {
        return Verdict::IsMade;
    }
    let defect = match (&label.previous, &found.mark) {
        (Some(previous), _) => defect(table, found, previous, label.allows_edits),
        // Whoever makes this commit has been replaced.
        (None, Some(later)) if later.era > label.mark.era => {
            defect(table, found, &label.mark, label.allows_edits)
        }
        (None, _) => None,
    };
    defect.map_or(Verdict::Make, Verdict::Refuse)
}

/// What is wrong with a table, unless it is as the expected commit left it.
pub fn defect(
    table: &TableName,
    found: &Standing,
    expected: &Mark,
    allows_edits: bool,
) -> Option<Defect> {
    match &found.drift {
        Drift::Changed(what) => return Some(changed(table, what)),
        Drift::Written(id) if !allows_edits => {
            return Some(changed(table, &format!("written rows (snapshot {id})")));
        }
        _ => {}
    }
    match &found.mark {
        Some(mark) if mark.lineage != expected.lineage => Some(Defect::Unfaithful(format!(
            "someone else has written to the sink table {table}: another Tailrace job. Stop that \
             job, or route one of the two elsewhere"
        ))),
        Some(mark) if mark == expected && found.drift != Drift::Unknown => None,
        _ => Some(Defect::Displaced),
    }
}

pub fn changed(table: &TableName, what: &str) -> Defect {
    Defect::Unfaithful(format!(
        "someone else has {what} in the sink table {table}, which no longer follows the source; \
         save what you need from it and stop that writer"
    ))
}

#[cfg(test)]
mod tests {
    use tailrace_core::counter::Era;

    use super::*;

    fn mark(lineage: &str, era: u64) -> Option<Mark> {
        let (lineage, era) = (lineage.into(), Era(era));
        Some(Mark { lineage, era })
    }

    fn verdict(previous: Option<Mark>, mark_found: Option<Mark>, drift: Drift) -> Verdict {
        let label = Label {
            mark: mark("ours", 5).unwrap(),
            previous,
            allows_edits: false,
            needs_empty_table: false,
            position: String::new(),
            behind: Vec::new(),
        };
        let mark = mark_found;
        judge(&TableName::new("s", "t"), &Standing { mark, drift }, &label)
    }

    #[test]
    fn a_commit_is_made_only_onto_the_one_before_it() {
        let after = |found, drift| verdict(mark("ours", 3), found, drift);
        assert_eq!(after(mark("ours", 3), Drift::None), Verdict::Make);
        assert_eq!(after(mark("ours", 5), Drift::None), Verdict::IsMade);
        let displaced = Verdict::Refuse(Defect::Displaced);
        for found in [None, mark("ours", 2), mark("ours", 4), mark("ours", 6)] {
            assert_eq!(after(found, Drift::None), displaced);
        }
        assert_eq!(after(mark("ours", 3), Drift::Unknown), displaced);
        for verdict in [
            after(mark("theirs", 3), Drift::None),
            after(mark("ours", 3), Drift::Changed("written rows".into())),
            after(mark("ours", 3), Drift::Written(1)),
        ] {
            assert!(matches!(verdict, Verdict::Refuse(Defect::Unfaithful(_))));
        }
    }

    #[test]
    fn a_first_commit_takes_any_table_but_one_with_a_later_commit() {
        let changed = Drift::Changed("written rows".into());
        assert_eq!(verdict(None, mark("theirs", 4), changed), Verdict::Make);
        let refused = Verdict::Refuse(Defect::Displaced);
        assert_eq!(verdict(None, mark("ours", 6), Drift::None), refused);
    }
}
