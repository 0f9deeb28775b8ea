//! Random transactions, each of which keeps the sum of `accounts` and that of the keyless `entries`.

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tailrace_e2e::server::Cells;

use super::{LakeJob, table, write};
use crate::shop::{Traffic, under_traffic};

const ACCOUNTS: u32 = 200;
const OPENING_BALANCE: i64 = 100;

#[derive(Clone, Copy)]
struct Account {
    id: u32,
    balance: i64,
}

/// It knows the source's rows, so that every statement finds its own.
pub struct Bank {
    accounts: Vec<Account>,
    last_id: u32,
    dice: StdRng,
}

fn opened(id: u32) -> String {
    format!("'2024-0{}-15'", 1 + id % 3)
}

impl Bank {
    pub fn open(job: &LakeJob<'_>) -> Result<Self> {
        let mut accounts = Vec::new();
        let mut rows = Vec::new();
        for id in 1..=ACCOUNTS {
            let balance = OPENING_BALANCE;
            accounts.push(Account { id, balance });
            rows.push(format!("({id}, {balance}, {}, 'né {id}')", opened(id)));
        }
        let setup = format!(
            "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT NOT NULL, opened DATE,
               note VARCHAR(40));
             CREATE TABLE entries (amount INT, batch INT);
             INSERT INTO accounts VALUES {}; INSERT INTO entries VALUES (1, 0), (1, 0), (-2, 0)",
            rows.join(", ")
        );
        write(job, &setup)?;
        Ok(Self {
            accounts,
            last_id: ACCOUNTS,
            dice: StdRng::seed_from_u64(job.sink.format.into()),
        })
    }

    fn take(&mut self) -> Account {
        let at = self.dice.random_range(0..self.accounts.len());
        self.accounts.swap_remove(at)
    }

    fn transaction(&mut self) -> String {
        let (mut from, mut to) = (self.take(), self.take());
        let amount: i64 = self.dice.random_range(1..4);
        let batch: u32 = self.dice.random_range(0..8);
        self.last_id += 1;
        let fresh = self.last_id;
        from.balance -= amount;
        to.balance += amount;
        let mut sql = format!(
            "BEGIN; UPDATE accounts SET balance = {} WHERE id = {};
             INSERT INTO entries VALUES ({amount}, {batch});",
            from.balance, from.id
        );
        let mut is_closed = false;
        let more = match self.dice.random_range(0..7) {
            0 => {
                let old = std::mem::replace(&mut from.id, fresh);
                format!("UPDATE accounts SET id = {fresh} WHERE id = {old};")
            }
            // One account takes the key that the other has just given up.
            1 => {
                let first = std::mem::replace(&mut from.id, fresh);
                let second = std::mem::replace(&mut to.id, first);
                format!(
                    "UPDATE accounts SET id = {fresh} WHERE id = {first};
                     UPDATE accounts SET id = {first} WHERE id = {second};"
                )
            }
            2 if self.accounts.len() > 10 => {
                is_closed = true;
                to.balance += from.balance;
                format!("DELETE FROM accounts WHERE id = {};", from.id)
            }
            3 => {
                to.balance -= 10;
                self.accounts.push(Account {
                    id: fresh,
                    balance: 10,
                });
                format!("INSERT INTO accounts (id, balance) VALUES ({fresh}, 10);")
            }
            4 => format!("DELETE FROM entries WHERE batch = {};", (batch + 1) % 8),
            5 => format!(
                "UPDATE entries SET amount = -amount WHERE batch = {};",
                (batch + 1) % 8
            ),
            _ => format!(
                "UPDATE accounts SET opened = {} WHERE id = {};",
                opened(fresh),
                from.id
            ),
        };
        sql += &format!(
            "{more} UPDATE accounts SET balance = {} WHERE id = {};
             INSERT INTO entries VALUES (-{amount}, {batch}); COMMIT",
            to.balance, to.id
        );
        self.accounts.push(to);
        if !is_closed {
            self.accounts.push(from);
        }
        sql
    }

    pub fn under_writes(
        &mut self,
        job: &mut LakeJob<'_>,
        test: impl FnOnce(&mut LakeJob<'_>, &Traffic) -> Result<()>,
    ) -> Result<()> {
        let (source, schema) = (job.source, job.schema.clone());
        under_traffic(
            |_| source.within(&schema, &self.transaction()),
            |traffic| test(job, traffic),
        )
    }
}

/// Waits until `accounts` has had this many more commits.
pub fn until_commits(job: &mut LakeJob<'_>, more: usize) -> Result<()> {
    let accounts = table(job, "accounts");
    let goal = job.until("the table", |_| accounts.commits())? + more;
    job.until("commits", |_| {
        let found = accounts.commits()?;
        ensure!(found >= goal, "it has {found} of {goal}");
        Ok(())
    })
}

fn sum(rows: &[Cells], column: &str) -> Result<i64> {
    let mut sum = 0;
    for row in rows {
        sum += row.get(column).context("a NULL")?.parse::<i64>()?;
    }
    Ok(sum)
}

/// Each snapshot that the job has made says its position, and has only whole transactions.
pub fn ensure_history_is_whole(job: &LakeJob<'_>) -> Result<()> {
    let total = i64::from(ACCOUNTS) * OPENING_BALANCE;
    for (name, column, wanted) in [("accounts", "balance", total), ("entries", "amount", 0)] {
        let table = table(job, name);
        let snapshots = table.snapshots()?;
        ensure!(snapshots.len() > 1, "{name} has only {snapshots:?}");
        for snapshot in &snapshots {
            let position = snapshot.position.as_deref().unwrap_or_default();
            ensure!(!position.is_empty(), "{name}: {snapshot:?}");
            let found = sum(&table.rows_at(snapshot)?, column)?;
            ensure!(found == wanted, "{name} sums to {found} at {snapshot:?}");
        }
    }
    Ok(())
}
