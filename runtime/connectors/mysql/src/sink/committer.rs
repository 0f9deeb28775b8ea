//! What the coordinator asks of its own session around each checkpoint.

use async_trait::async_trait;
use tailrace_core::{
    counter::Seal,
    fault::Result,
    sink::{Branch, Committer, Defect, Obsolete},
    table::TableName,
};
use tailrace_sql_sink::Resolution;

use super::{aside, audit, branches, ddl, ledger, rename, session::Session};

#[async_trait]
impl Committer for Session {
    async fn seal(&mut self, seal: Seal) -> Result<()> {
        ledger::seal(self, seal).await
    }

    async fn audit(&mut self, tables: &[TableName]) -> Result<Vec<(TableName, Defect)>> {
        audit::audit(&self.site, tables).await
    }

    async fn fingerprint(&mut self, tables: &[TableName]) -> Result<u64> {
        ddl::fingerprint(self, tables).await
    }

    async fn commit(&mut self, prepared: &[Branch]) -> Result<()> {
        for &branch in prepared {
            branches::end(self, branch, Resolution::Commit).await?;
        }
        Ok(())
    }

    async fn forget(&mut self, obsolete: &Obsolete) -> Result<()> {
        for (aside, _) in &obsolete.asides {
            aside::remove(self, aside).await?;
        }
        if !self.token.has_ledger() {
            return Ok(());
        }
        ledger::forget(self, obsolete).await?;
        if obsolete.ddl_traces {
            rename::drop_done_witnesses(self).await?;
        }
        Ok(())
    }

    async fn erase(&mut self) -> Result<()> {
        rename::drop_all_witnesses(self).await?;
        ledger::erase(self).await
    }
}
