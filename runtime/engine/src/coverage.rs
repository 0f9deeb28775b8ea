//! Marks the branches that only a fault or an unlucky order reaches, so that the simulation can
//! prove that it ran them.

/// A branch that the simulation must reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(strum::EnumIter))]
pub enum Rare {
    AlteredDuringSnapshot,
    AsideAbandoned,
    BranchesListed,
    CascadeGroupJoined,
    CascadeRepaired,
    ChunkFoundInLedger,
    CommitFoundMade,
    CommitOvertaken,
    DdlFoundInDoubt,
    DdlRefused,
    DdlRepeated,
    DescriptionOutdated,
    EditApplied,
    FirstBatchStalled,
    GroupReconciled,
    KeyGroupsMadeWhole,
    KeysRepaired,
    LiftedPauseReopened,
    LogRowSkippedByLedger,
    LostLogSkipped,
    ManifestOvertaken,
    ManifestTaken,
    Outranked,
    OwnPutRecognised,
    PausedRowSkippedByLedger,
    PausedRowsSpilled,
    RejectedBatchWritten,
    RepeatedSnapshotCascaded,
    Reset,
    RowSkipped,
    SavepointRestored,
    SinkWentBack,
    SnapshotAbandoned,
    StagedBatchFailed,
    SupersededDdlDropped,
    TableRepaired,
    TransactionSentInParts,
    TruncationPaused,
    UnrepeatableReplay,
    UnrepeatableStep,
}

#[cfg(test)]
thread_local! {
    /// A simulation runs on one thread.
    pub static REACHED: std::cell::RefCell<std::collections::BTreeSet<Rare>> = Default::default();
}

#[cfg(test)]
pub fn reached(branch: Rare) {
    REACHED.with_borrow_mut(|reached| reached.insert(branch));
}

#[cfg(not(test))]
pub fn reached(_: Rare) {}
