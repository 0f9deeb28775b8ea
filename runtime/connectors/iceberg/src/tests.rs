//! Commits to a table in a folder, through the engine's traits.

use std::{collections::BTreeMap, sync::Arc};

use arrow_cast::display::array_value_to_string;
use iceberg::spec::TableMetadata;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tailrace_core::{
    change::Change,
    counter::{Epoch, Era},
    ddl::{Ddl, DdlAction, DdlId, Reshape},
    lake::{Label, Lake, Landing, Mark},
    row::{Row, Value},
    secrets::Secrets,
    sink::{FencingToken, Sink},
    snapshot::KeyRange,
    statement::Statement,
    table::{Column, DataType, Index, IndexKind, IndexPart, TableDef, TableName},
    target::Target,
};
use tailrace_crds::spec::{Delivery, ExistingRows};
use tempfile::TempDir;

use crate::{
    columns::{
        cell::Cell,
        layout::{Batched, Layout},
    },
    files::names::{self, Occasion},
    ledger::{self, Descent},
    loader::Loaded,
    sink::IcebergSink,
};

fn target() -> Arc<Target> {
    let (bytes, unsigned) = (8, false);
    let id = Column {
        nullable: false,
        ..Column::plain("id", DataType::Int { bytes, unsigned })
    };
    let key = Index {
        name: "PRIMARY".into(),
        kind: IndexKind::Primary,
        parts: vec![IndexPart {
            column: Some("id".into()),
            prefix: None,
        }],
    };
    let body = Column {
        default_sql: Some("'none'".into()),
        ..Column::text("body", None)
    };
    let def = TableDef {
        columns: vec![id, body],
        indexes: vec![key],
        ..TableDef::default()
    };
    let name = TableName::new("s", "t");
    let target = Target::new(1, name.clone(), name, def.into());
    Arc::new(Target {
        shared: true,
        ..target
    })
}

fn row(id: i128, body: Value<'_>) -> Row {
    Row::from_iter([Value::Int(id), body])
}

fn label(era: u64) -> Label {
    let mark = |era| Mark {
        lineage: "ours".into(),
        era: Era(era),
    };
    Label {
        mark: mark(era),
        previous: (era > 1).then(|| mark(era - 1)),
        allows_edits: false,
        needs_empty_table: false,
        position: format!("position {era}"),
        behind: Vec::new(),
    }
}

fn preparation() -> DdlAction {
    DdlAction::Prepare {
        target: target(),
        create: Statement::default(),
        rows: ExistingRows::Fail,
        reshape: Reshape::Widen { backfill: false },
    }
}

async fn sink_with_table(folder: &TempDir, format: u8) -> IcebergSink {
    let warehouse = format!("file://{}", folder.path().display());
    let settings = json!({"warehouse": warehouse, "formatVersion": format});
    let settings = serde_json::from_value(settings).unwrap();
    let sink = IcebergSink::new(&settings, &Secrets::Documents(Arc::default(), None));
    let token = FencingToken {
        job: "job".into(),
        lineage: "ours".into(),
        epoch: Epoch(1),
        era: Era(1),
        delivery: Delivery::TwoPhase,
    };
    let ddl = Ddl {
        id: DdlId::for_snapshot(1),
        action: preparation(),
        fingerprint: None,
        trace: Default::default(),
        repeated: false,
        unrecorded: false,
        era: Era(1),
    };
    sink.apply_ddl(&token, &ddl).await.unwrap();
    sink
}

async fn sorted_rows(sink: &IcebergSink) -> Vec<Row> {
    let (sender, mut batches) = tokio::sync::mpsc::channel(1 << 10);
    let mut reader = sink.reader().await.unwrap();
    reader
        .read(&target(), &KeyRange::default(), sender)
        .await
        .unwrap();
    let mut rows = Vec::new();
    while let Some(batch) = batches.recv().await {
        rows.extend(batch);
    }
    rows.sort();
    rows
}

/// Bodies are large, so that one commit takes several rounds, and later ones search the files of
/// earlier ones.
#[tokio::test]
async fn random_changes_with_values_left_out_give_the_same_rows_as_a_map() {
    for format in [2, 3] {
        let folder = TempDir::new().unwrap();
        let sink = sink_with_table(&folder, format).await;
        let mut dice = StdRng::seed_from_u64(format.into());
        let mut model: BTreeMap<i128, Vec<u8>> = BTreeMap::new();
        for (era, count) in (1..).zip([50, 3000, 5, 50, 5, 5, 50]) {
            let mut changes = Vec::new();
            for number in 0..count {
                let [id, other] = [(); 2].map(|()| dice.random_range(-200..200));
                let body = format!("{era} {number} ").repeat(12_000).into_bytes();
                let old = model.remove(&id);
                let before = old.as_ref().map(|_| row(id, Value::Absent));
                let (after, partial) = match (old, dice.random_range(0..4)) {
                    (Some(_), 0) => (None, false),
                    (Some(old), 1) if !model.contains_key(&other) => {
                        model.insert(other, old);
                        (Some(row(other, Value::Absent)), true)
                    }
                    _ => (
                        Some(row(id, Value::Bytes(model.entry(id).or_insert(body)))),
                        false,
                    ),
                };
                changes.push(Change {
                    partial,
                    ..Change::new(before, after)
                });
            }
            let mut draft = sink.draft(&target().name).await.unwrap().unwrap();
            draft.write(&target(), changes).await.unwrap();
            assert_eq!(draft.commit(&label(era)).await.unwrap(), Landing::Committed);
            sink.compact(&target().name).await.unwrap();
            let wanted = model.iter().map(|(id, body)| row(*id, Value::Bytes(body)));
            assert!(
                sorted_rows(&sink).await == Vec::from_iter(wanted),
                "commit {era}"
            );
        }
    }
}

#[tokio::test]
async fn of_two_drafts_of_one_version_only_the_first_commits() {
    let folder = TempDir::new().unwrap();
    let sink = sink_with_table(&folder, 2).await;
    let mut drafts = Vec::new();
    for _ in 0..2 {
        let mut draft = sink.draft(&target().name).await.unwrap().unwrap();
        let insert = Change::new(None, Some(row(1, Value::Null)));
        draft.write(&target(), vec![insert]).await.unwrap();
        drafts.push(draft);
    }
    for (draft, landing) in drafts
        .into_iter()
        .zip([Landing::Committed, Landing::Overtaken])
    {
        assert_eq!(draft.commit(&label(1)).await.unwrap(), landing);
    }
    assert_eq!(sorted_rows(&sink).await, [row(1, Value::Null)]);
}

#[test]
fn a_new_row_gets_the_defaults_of_the_owners_columns() {
    let uuid = "f79c3e09-677c-4bbd-a479-3f349cb785e7";
    let schema = json!({"type": "struct", "schema-id": 0, "fields": [
        {"id": 1, "name": "id", "type": "long", "required": true},
        {"id": 2, "name": "body", "type": "string", "required": false},
        {"id": 3, "name": "a", "type": "int", "required": true, "initial-default": 1, "write-default": 2},
        {"id": 4, "name": "b", "type": "time", "required": false, "write-default": "00:00:01"},
        {"id": 5, "name": "c", "type": "uuid", "required": false, "write-default": uuid},
    ]});
    let schema = serde_json::from_value(schema).unwrap();
    let layout = Layout::new(&target(), &schema, &BTreeMap::new()).unwrap();
    let Batched::Rows(batch) = layout.batch(&[row(1, Value::Null)]).unwrap() else {
        panic!("it needs no text column")
    };
    let shown = |at: usize| array_value_to_string(batch.column(at), 0).unwrap();
    assert_eq!(
        [2, 3, 4].map(shown),
        ["2", "00:00:01", &uuid.replace('-', "")]
    );
}

#[test]
fn what_version_1_stored_is_read_whole() {
    let metadata = include_str!("../fixtures/v1/metadata.json");
    let metadata: TableMetadata = serde_json::from_str(metadata).unwrap();
    ledger::require_known_format(&target().name, &metadata).unwrap();
    assert_eq!(ledger::mark(&metadata), Some(label(1).mark));
    assert_eq!(
        ledger::summary_of_last(&metadata),
        ledger::summary(&label(1))
    );
    assert_eq!(ledger::descent(&metadata), Descent::Same);
    assert_eq!(ledger::rows(&metadata), Some(1));
    assert_eq!(
        ledger::own_fields(&metadata),
        [(1, "id".into()), (2, "body".into())].into()
    );
    assert!(ledger::defaults(&metadata)[&2] == Cell::Text("none".into()));
    let list = metadata.current_snapshot().unwrap().manifest_list();
    assert_eq!(names::occasion(&metadata, list), Some(Occasion::Commit(0)));

    let loaded = Loaded::parse(include_bytes!("../fixtures/v1/loaded.json")).unwrap();
    let [file] = &loaded.files(0).unwrap()[..] else {
        panic!("it has one file")
    };
    assert_eq!((loaded.table, file.record_count()), (metadata.uuid(), 1));
    let occasion = names::occasion(&metadata, file.file_path());
    assert_eq!(occasion, Some(Occasion::Load(Era(7))));
}
