//! The reasons that a job's conditions and errors give.

use serde::{Deserialize, Serialize};

/// Why a job or a command has failed, or is not ready. Users alert on these names, so none changes.
/// `docs/troubleshooting.md` has the remedies.
#[derive(
    Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr,
)]
pub enum Reason {
    // The spec.
    DefinitionUnknown,
    InvalidSpec,
    NoSuchSavepoint,
    NoSuchTable,
    RouteConflict,
    SecretMissing,
    TableWithheld,
    TransformMisfit,
    UncapturedParent,
    UnloggedCascade,

    // A server or the store, which a person must mend.
    AccessDenied,
    AnotherOwner,
    MissingPrivilege,
    NoReplicaIdentity,
    PortTaken,
    RestartsExhausted,
    RowNotFound,
    RowsOutOfOrder,
    ServerIdTaken,
    SinkMisconfigured,
    SinkReadOnly,
    SinkUnsupported,
    SourceMisconfigured,
    SourceUnsupported,
    StoreRefused,
    StoreUnsuitable,
    TableInTrouble,
    TableStopped,
    TargetMisfit,
    TargetMissing,
    TargetNotEmpty,
    TlsFailed,
    TooManyHeldRows,
    UnreadableValue,
    UnsupportedTable,
    ValueUnfit,

    // Histories that do not match.
    CheckpointBehindSink,
    CheckpointMissing,
    CorruptCheckpoint,
    CorruptLedger,
    ForeignSink,
    ForeignSource,
    LogPurged,
    LogUndecodable,
    NewerFormat,
    SinkBehindCheckpoint,
    SlotLost,
    SourceWentBack,

    // What may pass by itself.
    InternalError,
    KeyChanged,
    LockConflict,
    LogCorrupt,
    NoWorkers,
    ReconcileFailed,
    SinkBusy,
    SinkError,
    SinkUnreachable,
    SlowSink,
    SourceError,
    SourceUnreachable,
    SpoolFailed,
    StoreBusy,
    StoreUnreachable,
    Superseded,
    TableBusy,
    TooManyConnections,
    WorkerLost,
    WorkerUnreachable,

    // Commands.
    ChecksFailed,
    KubectlFailed,
    OperationFailed,
    NotEqual,
    NotImportable,

    /// A worker of a later release gave one that this release does not have.
    #[serde(other)]
    Unknown,
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_travels_by_its_name_and_a_later_one_is_still_read() {
        assert_eq!(
            serde_json::to_value(Reason::LogPurged).unwrap(),
            Reason::LogPurged.as_str()
        );
        assert_eq!(
            serde_json::from_str::<Reason>(r#""LogPurged""#).unwrap(),
            Reason::LogPurged
        );
        assert_eq!(
            serde_json::from_str::<Reason>(r#""Later""#).unwrap(),
            Reason::Unknown
        );
    }
}
