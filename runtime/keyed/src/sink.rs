//! The engine's view of a store of keys.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use tailrace_core::{
    ddl::{Ddl, DdlAction, DdlOutcome},
    fault::{Fault, Reason, Result},
    finding::{Finding, lasting_fault},
    row::Row,
    sink::{Branch, Committer, FencingToken, Form, Ledger, Owns, Sink, SinkInfo, Writer},
    snapshot::SnapshotReader,
    table::TableName,
    target::Target,
};
use tailrace_crds::spec::{Delivery, Policy};

use crate::{
    cell, ddl,
    mark::Marker,
    reader::Reader,
    store::{Session, Store},
    version::Versions,
    writer::KeyWriter,
};

/// Makes a [`Sink`] of a [`Store`].
pub struct KeyedSink<S> {
    store: Arc<S>,
    versions: Arc<Versions>,
}

#[async_trait]
impl<S: Store> Sink for KeyedSink<S> {
    async fn inspect(&self, job: &str, _: Delivery) -> Result<SinkInfo> {
        let mut session = self.store.connect().await?;
        let registration = session.inspect(job).await?;
        Ok(SinkInfo {
            dialect: S::DIALECT,
            ignores_case: S::IGNORES_CASE,
            registration,
            registers_all: S::REGISTERS,
            form: Form::Keys {
                follows: S::follows,
            },
            ..SinkInfo::default()
        })
    }

    async fn review(&self, targets: &[Target], _: Policy, owns: Owns<'_>) -> Result<Vec<Finding>> {
        let mut session = self.store.connect().await?;
        let mut taken = BTreeMap::new();
        let mut faults = Vec::new();
        for target in targets {
            let outcome = match self.take_place(&target.name, &mut taken) {
                Ok(_) if owns(&target.name) => Ok(()),
                Ok(place) => session.review(&place, target).await,
                Err(fault) => Err(fault),
            };
            faults.extend(lasting_fault(outcome)?);
        }
        Ok(Finding::each(
            "the targets can take their tables' rows",
            faults,
        ))
    }

    async fn comparable(&self, target: &Target) -> Result<Vec<usize>> {
        Ok((0..target.def.columns.len()).collect())
    }

    fn as_stored(&self, target: &Target, row: Row) -> Row {
        cell::row(cell::all(target, &row).map(|(_, cell)| cell))
    }

    async fn reader(&self) -> Result<Box<dyn SnapshotReader>> {
        let session = self.store.connect().await?;
        let store = self.store.clone();
        Ok(Box::new(Reader { store, session }))
    }

    async fn occupied(&self, tables: &[TableName]) -> Result<Vec<TableName>> {
        let mut session = self.store.connect().await?;
        let mut occupied = Vec::new();
        for name in tables {
            let place = self.store.place(name)?;
            if session.is_occupied(&place).await? {
                occupied.push(name.clone());
            }
        }
        Ok(occupied)
    }

    async fn fence(
        &self,
        token: &FencingToken,
        _: &[Branch],
    ) -> Result<(Box<dyn Committer>, Ledger)> {
        let mut session = self.session_for(token).await?;
        session.fence(token).await?;
        let mark = session.mark(token).await?;
        let marker = Marker {
            store: self.store.clone(),
            session,
            token: token.clone(),
            mark,
        };
        let ledger = Ledger {
            mark,
            ..Ledger::default()
        };
        Ok((Box::new(marker), ledger))
    }

    async fn writer(&self, token: &FencingToken) -> Result<Box<dyn Writer>> {
        let session = self.session_for(token).await?;
        let writer = KeyWriter::new(self.store.clone(), session, self.versions.clone());
        Ok(Box::new(writer))
    }

    async fn apply_ddl(&self, token: &FencingToken, ddl: &Ddl) -> Result<DdlOutcome> {
        let mut session = self.session_for(token).await?;
        let needs_table = !matches!(
            ddl.action,
            DdlAction::Prepare { .. } | DdlAction::SetAside(_)
        );
        match ddl::apply(&*self.store, &mut *session, token, ddl).await {
            Ok(notes) => Ok(DdlOutcome::Applied(notes)),
            // It may only be detached, and come back without the change.
            Err(fault) if fault.reason == Reason::TargetMissing && needs_table => {
                Ok(DdlOutcome::InDoubt)
            }
            Err(fault) => Err(fault),
        }
    }
}

impl<S: Store> KeyedSink<S> {
    pub fn new(store: S) -> Self {
        Self {
            store: Arc::new(store),
            versions: Arc::default(),
        }
    }

    /// A session that may write for as long as the token's epoch lasts.
    async fn session_for(&self, token: &FencingToken) -> Result<Box<dyn Session>> {
        let mut session = self.store.connect().await?;
        session.serve(token);
        Ok(session)
    }

    /// The store's name for the table, unless another table has taken that.
    fn take_place(
        &self,
        name: &TableName,
        taken: &mut BTreeMap<String, TableName>,
    ) -> Result<String> {
        let place = self.store.place(name)?;
        if let Some(rival) = taken.insert(place.clone(), name.clone())
            && rival != *name
        {
            let why = format!("has the same name there as {rival}; route one elsewhere");
            return Err(Fault::misfit(name, why));
        }
        Ok(place)
    }
}
