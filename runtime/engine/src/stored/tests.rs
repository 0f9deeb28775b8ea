//! What each released format stored must open whole. A fixture is never changed, only joined by
//! newer ones.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use object_store::{ObjectStoreExt, memory::InMemory};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value as JsonValue;
use tailrace_core::{
    change::Change,
    counter::{Epoch, Era, Seal},
    ddl::{Aside, DdlAction, Reshape},
    fault::Reason,
    json::Json,
    lake::{Label, Mark},
    position::{Position, Txn},
    row::{Row, Value},
    sink::{Branch, ChunkRecord, LaneRecord},
    stamp::{Stamp, Transaction},
    statement::Statement,
    table::TableName,
    target::Target,
};
use tailrace_crds::{spec::ExistingRows, status::Delay};

use super::{
    Format,
    checkpoint::{self, Manifest, StoredManifest, StoredPage},
    entry,
    object::Kind,
    rows,
    staged::{self, Content},
    stop_text,
};
use crate::{
    ledger::{Inherited, Origin},
    state::{
        State,
        sink::OwnedTable,
        staging::{Commit, Entry, Piece, Staging},
        step::{PausedRows, Work},
        table::{Table, TableState},
    },
    stop::StopAt,
    store::{Series, Store, load_state},
    verify::request,
};

const CHECKPOINTS: [&str; 9] = [
    "v1/checkpoint",
    "v1/prepared-branches",
    "v1/rejected-row",
    "v1/savepoint",
    "v2/checkpoint",
    "v2/aside",
    "v3/checkpoint",
    "v3/lags",
    "v3/staged",
];

fn fixture(name: &str) -> PathBuf {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    crate_folder.join("fixtures").join(name)
}

pub fn text(name: &str) -> String {
    std::fs::read_to_string(fixture(name)).unwrap()
}

/// As the job `job` would have stored it.
pub async fn objects_of(checkpoint: &str) -> Arc<InMemory> {
    let objects = Arc::new(InMemory::new());
    let root = fixture(checkpoint);
    let mut paths = vec![root.clone()];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().flatten().map(|file| file.path()));
            continue;
        }
        let name = format!("job/{}", path.strip_prefix(&root).unwrap().display());
        let object = std::fs::read(path).unwrap();
        objects.put(&name.into(), object.into()).await.unwrap();
    }
    objects
}

pub fn lane_record(entry: String) -> LaneRecord {
    LaneRecord {
        epoch: Epoch(2),
        lane: 1,
        entry,
    }
}

pub fn chunk_record(entry: String) -> ChunkRecord {
    ChunkRecord {
        snapshot: 14,
        chunk: 15,
        entry,
    }
}

async fn open(name: &str) -> (Store, Manifest, State) {
    let store = Store::new(objects_of(name).await, "memory", "job");
    let manifest = store.latest().await.unwrap().unwrap();
    let state = load_state(&store, manifest.clone()).await.unwrap();
    (store, manifest, state)
}

async fn first_changes(store: &Store, paused: &PausedRows) -> Vec<(Arc<Target>, Change)> {
    let blob = store.blob(Kind::Rows, &paused.batches[0].blobs[0]).await;
    rows::unpack(paused, &blob.unwrap()).unwrap()
}

/// An object may have gained fields, and nothing else may differ.
fn assert_has_all(new: &JsonValue, old: &JsonValue, path: &str) {
    match (new, old) {
        (JsonValue::Object(new), JsonValue::Object(old)) => {
            for (name, old) in old {
                let path = format!("{path}.{name}");
                assert_has_all(new.get(name).expect(&path), old, &path);
            }
        }
        (JsonValue::Array(new), JsonValue::Array(old)) if new.len() == old.len() => {
            for (at, (new, old)) in new.iter().zip(old).enumerate() {
                assert_has_all(new, old, &format!("{path}[{at}]"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

fn assert_survives<M, S: Format<M> + Serialize + DeserializeOwned>(object: &str) {
    let text = text(object);
    let (_, body) = text.split_once('\n').unwrap();
    let model = serde_json::from_str::<S>(body).unwrap().load();
    let written = serde_json::to_value(S::store(&model)).unwrap();
    assert_has_all(&written, &serde_json::from_str(body).unwrap(), object);
}

#[tokio::test]
async fn every_checkpoint_is_written_back_with_all_that_it_had() {
    for name in CHECKPOINTS {
        let (_, manifest, _) = open(name).await;
        let sequence = manifest.header.sequence;
        assert_survives::<Manifest, StoredManifest>(&format!("{name}/manifests/{sequence:020}"));
        for page in &manifest.table_pages {
            assert_survives::<checkpoint::Page<Table>, StoredPage<checkpoint::Table>>(&format!(
                "{name}/blobs/{page}"
            ));
        }
        for page in &manifest.owned_pages {
            assert_survives::<checkpoint::Page<OwnedTable>, StoredPage<checkpoint::OwnedTable>>(
                &format!("{name}/blobs/{page}"),
            );
        }
    }
}

#[tokio::test]
async fn a_checkpoint_of_version_1_opens_whole() {
    let (store, manifest, state) = open("v1/checkpoint").await;
    assert_eq!(manifest.header.lineage, "eebbf411c5d47e06");
    assert_eq!(manifest.header.epoch, Epoch(1));
    assert_eq!(manifest.header.sealed, Seal(38));
    let [big, items, log] = ["big", "items", "log"].map(|table| TableName::new("shop", table));
    let state_of = |name| state.tables.get(name).unwrap().state();
    assert!(matches!(state_of(&big), TableState::Snapshotting(_)));
    assert!(matches!(state_of(&items), TableState::Paused(_)));
    assert!(matches!(state_of(&log), TableState::Streaming(_)));
    assert_eq!(state.sink.owned.len(), 3);
    let price = &state.tables.def(&items).unwrap().columns[3];
    assert_eq!(
        (&*price.type_sql, &*price.dialect),
        ("decimal(6,2)", "mysql")
    );
    let queue = state.tables.queue();
    assert_eq!(queue.snapshot_of(&big).unwrap().1.chunks.len(), 1);

    let steps: Vec<_> = queue.of_table(&items).map(|(_, step)| &step.work).collect();
    let [Work::Ddl(pending), Work::Rows(paused)] = steps[..] else {
        panic!("{steps:?}")
    };
    assert!(matches!(pending.action, DdlAction::Alter { .. }) && pending.fingerprint.is_some());
    let changes = first_changes(&store, paused).await;
    let document = Json::Array(vec![Json::Date("2020-01-01".into())]);
    let document = postcard::to_stdvec(&document).unwrap();
    let row = |name| {
        let price = Value::Bytes(b"1.50");
        Row::from_iter([Value::Int(-7), name, Value::JsonTree(&document), price])
    };
    let named = row(Value::Bytes("théière".as_bytes()));
    let [(target, insert), (_, update)] = &changes[..] else {
        panic!()
    };
    assert_eq!(*insert, Change::new(None, Some(named.clone())));
    assert_eq!(
        *update,
        Change::new(Some(named.clone()), Some(row(Value::Null)))
    );
    // The ledger speaks of key groups, so a row must fall in the same one in every release.
    assert_eq!(target.key_group(&named, 128, &mut Vec::new()), 88);
}

#[tokio::test]
async fn prepared_branches_of_version_1_are_listed() {
    let (_, manifest, _) = open("v1/prepared-branches").await;
    let branch = |lane| Branch {
        epoch: Epoch(2),
        lane,
        number: 1,
    };
    assert_eq!(manifest.header.branches, [branch(1), branch(2)]);
}

#[tokio::test]
async fn a_savepoint_of_version_1_has_its_tables_streaming() {
    let (_, manifest, state) = open("v1/savepoint").await;
    assert_eq!(manifest.header.sealed, Seal(22));
    assert!(state.operations.done.contains("kept"));
    assert_eq!(
        (state.tables.defs().count(), state.sink.owned.len()),
        (2, 2)
    );
    assert!(state.tables.not_streaming().is_empty());
}

#[tokio::test]
async fn a_row_that_version_1_found_rejected_keeps_its_id() {
    let (store, manifest, state) = open("v1/rejected-row").await;
    let (_, paused) = state.tables.queue().all_paused().next().unwrap();
    assert!(paused.rejected_before.is_some() && paused.applied.is_some());
    let mut ids = Vec::new();
    for (target, change) in first_changes(&store, paused).await {
        let blob = &paused.batches[0].blobs[0];
        ids.push(rows::id(&manifest.header.lineage, blob, &target.source, &change).unwrap());
    }
    assert!(ids.contains(&"row-14eeb2242b355968".into()), "{ids:?}");
}

#[tokio::test]
async fn a_checkpoint_that_has_no_lags_is_given_them() {
    let (_, manifest, state) = open("v1/rejected-row").await;
    let mut report = manifest.report;
    let lags = state.lags.as_ref().unwrap();
    lags.note_in(&mut report, &state.tables, |_| false);
    let [lag] = &report.behind_tables[..] else {
        panic!("{report:?}")
    };
    assert_eq!(lag.table, report.troubled_tables[0].table);
    assert_eq!(lag.reason, Delay::RejectedRow);
    assert!(lag.current_ms <= report.current_ms.unwrap());
}

#[tokio::test]
async fn a_checkpoint_keeps_its_lags_and_its_rejected_row() {
    let (store, manifest, state) = open("v3/lags").await;
    let mut report = manifest.report;
    let lags = state.lags.as_ref().unwrap();
    lags.note_in(&mut report, &state.tables, |_| false);
    let behind = report.behind_tables.iter();
    let behind: Vec<_> = behind.map(|lag| (lag.reason, lag.current_ms)).collect();
    let expected = [
        (Delay::Stopped, 1_799_123_526_645),
        (Delay::RejectedRow, 1_799_123_526_859),
    ];
    assert_eq!(behind, expected);

    let path = super::paths::pending_row("row-2d1978c4be10ebc9");
    let row: crate::RejectedRow = store.document(&path).await.unwrap().unwrap();
    assert_eq!(row.key["id"], 100);
    assert_eq!(
        row.sink_error.unwrap(),
        "Check constraint 'small' is violated."
    );
}

/// Of a job from PostgreSQL whose masked table has gained a column, been renamed, and had a row
/// rejected.
#[tokio::test]
async fn a_checkpoint_of_version_2_opens_whole() {
    let (store, _, state) = open("v2/checkpoint").await;
    let [users, people] = ["users", "people"].map(|table| TableName::new("public", table));
    let landmark = state.position.landmark("tailrace_d00a939da321ef03");
    assert_eq!(landmark.unwrap().at, 29_078_080);
    assert_eq!(state.settings.hmac_keys[&0], "2bce30454e058c2a");
    assert_eq!(state.masks.heirs[&people], [users].into());
    let def = state.tables.def(&people).unwrap();
    assert_eq!(state.masks.tables[&people].unadmitted(def), ["passport"]);
    assert_eq!(state.tables.get(&people).unwrap().parts, [16395, 16401]);
    assert!(state.sink.owned[&people].transformed);
    let (_, paused) = state.tables.queue().all_paused().next().unwrap();
    let changes = first_changes(&store, paused).await;
    assert_eq!(changes[0].1.after.as_ref().unwrap().get(0), Value::Int(3));
}

#[tokio::test]
async fn a_checkpoint_of_version_2_keeps_its_aside_and_its_watched_parent() {
    let (_, _, state) = open("v2/aside").await;
    let aside = TableName::new("tailrace", "tailrace_aside_dc557ab93c05c672_14");
    assert_eq!(state.sink.asides[&aside], TableName::new("shop", "big"));
    let (_, snapshot) = state.tables.queue().snapshots().next().unwrap();
    assert_eq!(snapshot.asides[0].name, aside);
    assert!(
        state
            .watched
            .contains_key(&TableName::new("crm", "customers"))
    );
    assert!(state.verifications.message.contains("5001 row(s)"));
}

#[tokio::test]
async fn a_request_for_a_repair_of_version_2_is_understood() {
    let objects = Arc::new(InMemory::new());
    let object = text("v2/repair-request");
    objects
        .put(&"job/repair-request".into(), object.into())
        .await
        .unwrap();
    let store = Store::new(objects, "memory", "job");
    let operation = request::read(&store).await.unwrap().unwrap();
    assert_eq!(operation.name, "_repair-1b6233469f7f52a6");
    assert_eq!(operation.repair.unwrap(), ["shop.orders"]);
}

#[test]
fn ledger_entries_of_version_1_open_and_newer_ones_are_refused() {
    let lane = entry::decode_lane(&lane_record(text("v1/lane-entries")));
    let inherited = Inherited::new(vec![lane.unwrap()]);
    let covers = |group, number| {
        let stream = "1c6200f2-003d-11f2-a254-02fc00000001".into();
        inherited.covers(group, Origin::Log(&Txn { stream, number }))
    };
    assert!(covers(64, 52) && !covers(96, 52) && !covers(64, 53));
    let chunk = entry::decode_chunk(&chunk_record(text("v1/chunk-entry"))).unwrap();
    assert_eq!(chunk.rows, 2);
    let newer = entry::decode_chunk(&chunk_record(r#"{"version": 4, "other": []}"#.into()));
    assert_eq!(newer.unwrap_err().reason, Reason::NewerFormat);
}

#[test]
fn ledger_entries_of_versions_2_and_3_are_written_back_as_version_3_byte_for_byte() {
    for version in ["v2", "v3"] {
        let lane = lane_record(text(&format!("{version}/lane-entries")));
        let entry = entry::decode_lane(&lane).unwrap();
        let landmark = entry.position.landmark("tailrace_d00a939da321ef03");
        assert_eq!(landmark.unwrap().at, 29_077_840);
        assert_eq!(entry.position.streams().count(), 1);
        assert_eq!(entry::encode_lane(&entry).unwrap(), text("v3/lane-entries"));

        let chunk = chunk_record(text(&format!("{version}/chunk-entry")));
        let entry = entry::decode_chunk(&chunk).unwrap();
        let written = entry::encode_chunk(chunk.snapshot, chunk.chunk, &entry);
        assert_eq!(written.unwrap(), text("v3/chunk-entry"));
    }
}

#[tokio::test]
async fn a_checkpoint_of_version_3_lists_its_lane_entries() {
    let (_, manifest, _) = open("v3/checkpoint").await;
    assert_eq!(manifest.lane_entries, [(manifest.header.epoch, 0)].into());
}

#[test]
fn paused_rows_of_version_1_keep_their_stamps() {
    let name = TableName::new("s", "t");
    let target = Target {
        stamped: true,
        ..Target::new(1, name.clone(), name, Arc::default())
    };
    let paused = PausedRows {
        targets: [(1, target.into())].into(),
        ..PausedRows::default()
    };
    let blob = std::fs::read(fixture("v1/stamped-rows")).unwrap();
    let changes = rows::unpack(&paused, &blob).unwrap();
    let row = |number| Some(Row::from_iter([Value::Int(number)]));
    let transaction = Transaction {
        unix_micros: 50,
        global_id: Some("a:7".into()),
        file: "binlog.000001".into(),
        server: 2,
        number: Some(14),
        previous: None,
    };
    let stamp = Stamp {
        transaction: transaction.into(),
        offset: 120,
        row: 3,
        implied_before: false,
        twin: row(2),
    };
    let expected = Change {
        stamp: Some(stamp.into()),
        ..Change::new(row(1), None)
    };
    assert_eq!(changes[0].1, expected);
}

#[test]
fn a_stop_that_was_reached_has_the_text_of_version_1() {
    assert_eq!(stop_text(Some(&StopAt::Snapshotted)), "Some(Copied)");
    let time = StopAt::Time { unix_ms: 5 };
    assert_eq!(stop_text(Some(&time)), "Some(Time { unix_ms: 5 })");
    let stored = r#"{"a": [[1, 3], [7, 7]], "b": [[2, 2]]}"#;
    let position: Position = serde_json::from_str::<super::position::Position>(stored)
        .unwrap()
        .load();
    assert_eq!(
        stop_text(Some(&StopAt::Position(position))),
        r#"Some(Position(Position({"a": Intervals([(1, 3), (7, 7)]), "b": Intervals([(2, 2)])})))"#
    );
}

const STAGED_CHANGES: &str = "2-staged-changes";
const STAGED_FILES: &str = "2-staged-files";
const FILES: &[u8] = b"a loader's \0 account";

fn staged_target() -> Target {
    let [source, name] = ["shop", "lake"].map(|schema| TableName::new(schema, "items"));
    let target = Target::new(7, source, name, Arc::default());
    target.set_aside(8, &TableName::new("tailrace", "tailrace_aside_a_9"))
}

fn staged_changes() -> Vec<Change> {
    let row = |number, text| Some(Row::from_iter([Value::Int(number), text]));
    let insert = Change {
        may_exist: true,
        ..Change::new(None, row(-1, Value::Bytes(b"tea")))
    };
    let update = Change {
        partial: true,
        ..Change::new(row(-1, Value::Null), row(2, Value::Absent))
    };
    let delete = Change::new(row(2, Value::Absent), None);
    vec![insert, update, delete, Change::new(None, None)]
}

/// It has something of every kind.
fn staging(position: &Position) -> Staging {
    let target = Arc::new(staged_target());
    let (aside, gone) = (
        target.aside.clone().unwrap(),
        TableName::new("lake", "gone"),
    );
    let entry = |piece| Entry {
        source: target.source.clone(),
        piece,
    };
    let mark = |era| Mark {
        lineage: "a".into(),
        era: Era(era),
    };
    let replace = DdlAction::Replace(vec![Aside {
        name: aside.clone(),
        target: target.clone(),
        create: Statement::default(),
        rows: ExistingRows::Replace,
        reshape: Reshape::Never,
        era: Era(3),
    }]);
    let commit = Commit {
        table: target.name.clone(),
        label: Label {
            allows_edits: true,
            needs_empty_table: false,
            mark: mark(5),
            previous: Some(mark(4)),
            position: "a:1-7".into(),
            behind: vec![TableName::new("shop", "late")],
        },
        entries: vec![
            entry(Piece::Ddl(Arc::new(replace))),
            entry(Piece::Blob(STAGED_CHANGES.into())),
        ],
    };
    let loaded = vec![
        entry(Piece::Blob(STAGED_FILES.into())),
        entry(Piece::Whole(position.clone())),
    ];
    Staging {
        is_used: true,
        vacant: [TableName::new("lake", "new")].into(),
        mended: [target.name.clone()].into(),
        waiting: [(aside, loaded)].into(),
        due: vec![commit],
        marks: [(target.name.clone(), mark(4)), (gone.clone(), mark(2))].into(),
        dropped: [gone].into(),
    }
}

/// Stores a checkpoint with that staging, its blobs and a receipt.
async fn stage_in(store: &Store) -> Series {
    let target = staged_target();
    let mut changes = staged::begin_changes(&target).unwrap();
    for change in &staged_changes() {
        staged::pack_change(change, &mut changes).unwrap();
    }
    let files = staged::pack_files(&target, FILES).unwrap();
    for (name, blob) in [(STAGED_CHANGES, changes), (STAGED_FILES, files)] {
        store.put_blob(Kind::Rows, name, &blob).await.unwrap();
    }
    store.put_receipt(Era(4)).await.unwrap();
    let (_, manifest, mut state) = open("v1/savepoint").await;
    state.sink.staging = staging(&state.position);
    let mut series = Series::new(store.clone());
    let is_stored = series.append(manifest.header, state, Vec::new()).await;
    assert!(is_stored.unwrap());
    series
}

async fn assert_has_all_staged(store: &Store) {
    let manifest = store.latest().await.unwrap().unwrap();
    let state = &manifest.state;
    assert_eq!(state.sink.staging, staging(&state.position));
    // A blob that it did not list would be cleared away.
    let listed = Vec::from_iter(manifest.blobs());
    assert_eq!(listed, store.list("blobs").await.unwrap());
    assert_eq!(store.receipt().await.unwrap(), Some(Era(4)));

    let blob = store.blob(Kind::Rows, STAGED_CHANGES).await.unwrap();
    let (target, Content::Changes(changes)) = staged::unpack(&blob).unwrap() else {
        panic!("changes were read as files")
    };
    assert_eq!((&*target, changes), (&staged_target(), staged_changes()));
    let blob = store.blob(Kind::Rows, STAGED_FILES).await.unwrap();
    let (target, Content::Files(files)) = staged::unpack(&blob).unwrap() else {
        panic!("files were read as changes")
    };
    assert_eq!((&*target, &files[..]), (&staged_target(), FILES));
}

#[tokio::test]
async fn what_is_staged_for_a_lake_is_read_back_whole() {
    let store = Store::new(Arc::new(InMemory::new()), "memory", "job");
    stage_in(&store).await;
    assert_has_all_staged(&store).await;
}

#[tokio::test]
async fn what_version_3_staged_for_a_lake_opens_whole() {
    assert_has_all_staged(&open("v3/staged").await.0).await;
}

#[tokio::test]
async fn a_staged_blob_goes_once_two_sweeps_have_found_it_unlisted() {
    let store = Store::new(Arc::new(InMemory::new()), "memory", "job");
    let mut series = stage_in(&store).await;
    let mut wanted = store.list("blobs").await.unwrap();
    for name in ["2-staged-stray", "3-staged-successors"] {
        store.put_blob(Kind::Rows, name, b"").await.unwrap();
    }
    series.sweep_staged(Epoch(2)).await.unwrap();
    assert_eq!(store.list("blobs").await.unwrap().len(), wanted.len() + 2);
    series.sweep_staged(Epoch(2)).await.unwrap();
    wanted.push("3-staged-successors".into());
    assert_eq!(store.list("blobs").await.unwrap(), wanted);
}
