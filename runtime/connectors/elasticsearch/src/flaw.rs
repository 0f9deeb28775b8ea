//! What keeps an index from holding each row once, whole and as it was given.

use serde_json::{Map, Value};

use crate::names;

/// The parts of an answer to `GET /<names>` that [`find`] reads. Every index has `aliases`, so none
/// is left out.
pub const FILTER: &str = "filter_path=*.aliases,*.data_stream,*.mappings._source,*.mappings.\
                          _routing,*.settings.index.*_pipeline,*.settings.index.mapping.source,*.\
                          settings.index.mode,*.settings.index.derived_source,*.settings.index.\
                          translog";

/// The cause and what removes it, if the name `place` has a flaw. `indices` may hold other names'
/// too.
pub fn find(place: &str, indices: &Map<String, Value>) -> Option<&'static str> {
    for (name, index) in indices {
        let is_alias = index["aliases"].get(place).is_some();
        if name == place || (is_alias && name.starts_with(&names::own_index_prefix(place))) {
            return of_index(index);
        }
        if index["data_stream"] == place {
            return Some(
                "is a data stream, which takes no updates or deletes; route the table to a plain \
                 index",
            );
        }
        if is_alias {
            return Some(
                "is an alias, whose writes reach only one of its indices; route the table to a \
                 plain index, and keep the alias for readers",
            );
        }
    }
    None
}

fn of_index(index: &Value) -> Option<&'static str> {
    let is = |setting: &Value, value: &str| {
        setting
            .as_str()
            .is_some_and(|text| text.eq_ignore_ascii_case(value))
    };
    let is_pipeline = |setting: &Value| setting.is_string() && !is(setting, "_none");
    let is_filter = |fields: &Value| fields.as_array().is_some_and(|fields| !fields.is_empty());
    let settings = &index["settings"]["index"];
    let source = &index["mappings"]["_source"];
    let source_mode = &settings["mapping"]["source"]["mode"];

    if is_pipeline(&settings["default_pipeline"]) || is_pipeline(&settings["final_pipeline"]) {
        return Some(
            "has an ingest pipeline, which can change, drop or redirect a row; set its \
             default_pipeline and final_pipeline to _none",
        );
    }
    let is_cut = source["enabled"] == false
        || is_filter(&source["includes"])
        || is_filter(&source["excludes"]);
    let is_rebuilt = is(&source["mode"], "synthetic")
        || (source_mode.is_string() && !is(source_mode, "stored"))
        || is(&settings["mode"], "logsdb")
        || is(&settings["mode"], "time_series")
        || is(&settings["derived_source"]["enabled"], "true");
    if is_cut || is_rebuilt {
        return Some(
            "does not store each document's whole _source; delete it, and mend any template that \
             made it so",
        );
    }
    if index["mappings"]["_routing"]["required"] == true {
        return Some(
            "requires routing, which the job does not give; delete it, and mend any template that \
             made it so",
        );
    }
    if is(&settings["translog"]["durability"], "async") {
        return Some(
            "loses acknowledged writes in a crash; set its translog.durability to request",
        );
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flaw_belongs_to_its_own_name() {
        let indices = json!({
            ".ds-s.stream-000001": {"aliases": {}, "data_stream": "s.stream"},
            "s.logs": {"aliases": {}, "settings": {"index": {"mode": "logsdb"}}},
            "s.plain": {
                "aliases": {"s.alias": {}},
                "settings": {"index": {"default_pipeline": "_none"}},
            },
            "s.synthetic": {
                "aliases": {},
                "settings": {"index": {"mapping": {"source": {"mode": "synthetic"}}}},
            },
        });
        let flaw = |name: &str| find(name, indices.as_object().unwrap());
        assert_eq!((flaw("s.plain"), flaw("s.absent")), (None, None));
        for (name, word) in [
            ("s.stream", "stream"),
            ("s.alias", "alias"),
            ("s.logs", "_source"),
            ("s.synthetic", "_source"),
        ] {
            assert!(flaw(name).is_some_and(|why| why.contains(word)), "{name}");
        }
    }
}
