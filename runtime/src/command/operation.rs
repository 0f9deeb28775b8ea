//! A verb for each operation on a job in a cluster. That of `verify` is `verify --record`.

use std::time::Duration;

use tailrace_core::{clock::now_ms, fault::Result};
use tailrace_crds::{
    message::printable,
    operation::{GENERATED_PREFIX, Operation, Savepoint},
    spec::{Startup, StartupMode},
    status::{Phase, rfc3339},
};

use tokio::sync::watch;

use super::{
    cluster::{self, ClusterJob, Kubectl, Request},
    display::{Display, Reading},
    files::{bad_input, duration},
    output::print,
    subject::in_cluster,
};

const RECORD_WITHIN: Duration = Duration::from_secs(24 * 3600);

/// The subcommands that add an entry to `spec.operations`.
#[derive(clap::Subcommand)]
pub enum Verb {
    /// Take a new snapshot of tables of a job in a cluster.
    Recopy {
        #[command(flatten)]
        common: Common,
        /// Source tables, such as shop.orders or 'shop.*'.
        #[arg(required = true, value_name = "PATTERN")]
        tables: Vec<String>,
    },
    /// Have a job in a cluster compare tables, and write the rows that differ.
    Repair {
        #[command(flatten)]
        common: Common,
        /// Source tables, such as shop.orders or 'shop.*'.
        #[arg(default_value = "*.*", value_name = "PATTERN")]
        tables: Vec<String>,
    },
    /// Leave one rejected row out of the sink of a job in a cluster.
    Skip {
        #[command(flatten)]
        common: Common,
        /// The row, as `rejected` and `status` show it.
        error_id: String,
    },
    /// Have a job in a cluster give up its position and start over.
    Reset {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        from: StartFrom,
    },
    /// Keep a checkpoint of a job in a cluster, for another job to start from.
    Savepoint {
        #[command(flatten)]
        common: Common,
        /// Also suspend the job, at the savepoint.
        #[arg(long)]
        suspend: bool,
    },
}

/// The arguments that every verb has.
#[derive(clap::Args)]
pub struct Common {
    /// The name of a CdcJob.
    #[arg(value_name = "NAME")]
    job: String,
    /// A name for the operation, which the job has not had. By default one is made up.
    #[arg(long = "name", value_name = "OPERATION")]
    operation: Option<String>,
    /// Only add the operation to the job, and print its name.
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
    /// How long to wait. The operation goes on after that.
    #[arg(long, value_name = "DURATION", default_value = "6h", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    kubectl: Kubectl,
}

/// Where a job that is reset begins. With none of these, it snapshots every table again.
#[derive(clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "To take no snapshot, and never apply the changes in between")]
pub struct StartFrom {
    /// Go on from the end of the source's log.
    #[arg(long)]
    latest: bool,
    /// Go on from the oldest log that the source has.
    #[arg(long)]
    earliest: bool,
    /// Go on from an RFC 3339 time.
    #[arg(long)]
    timestamp: Option<String>,
    /// Go on from a position, written as for spec.source.startup.
    #[arg(long)]
    position: Option<String>,
}

impl StartFrom {
    fn into_startup(self) -> Startup {
        let mode = if self.latest {
            StartupMode::Latest
        } else if self.earliest {
            StartupMode::Earliest
        } else if self.timestamp.is_some() {
            StartupMode::Timestamp
        } else if self.position.is_some() {
            StartupMode::Position
        } else {
            StartupMode::Initial
        };
        Startup {
            mode,
            timestamp: self.timestamp,
            position: self.position,
            savepoint: None,
        }
    }
}

impl Verb {
    fn into_request(self) -> (Common, Request) {
        let mut operation = Operation::default();
        let mut suspends = false;
        let (kind, common) = match self {
            Self::Recopy { common, tables } => {
                operation.recopy = Some(tables);
                ("recopy", common)
            }
            Self::Repair { common, tables } => {
                operation.repair = Some(tables);
                ("repair", common)
            }
            Self::Skip { common, error_id } => {
                operation.skip = Some(error_id);
                ("skip", common)
            }
            Self::Reset { common, from } => {
                operation.reset = Some(from.into_startup());
                ("reset", common)
            }
            Self::Savepoint { common, suspend } => {
                operation.savepoint = Some(Savepoint {});
                suspends = suspend;
                ("savepoint", common)
            }
        };
        operation.name = common.operation.clone().unwrap_or_else(|| new_name(kind));
        let request = Request {
            operation,
            suspends,
        };
        (common, request)
    }
}

/// Such as `tailrace.repair-20270104T120000Z-9f3a`.
fn new_name(kind: &str) -> String {
    let time = rfc3339(now_ms()).replace(['-', ':'], "");
    format!(
        "{GENERATED_PREFIX}{kind}-{time}-{:04x}",
        rand::random::<u16>()
    )
}

pub async fn run(verb: Verb, display: &Display) -> Result<()> {
    let (common, request) = verb.into_request();
    let job = in_cluster(&common.job, common.kubectl)?;
    let patience = (!common.no_wait).then_some(common.timeout);
    perform(&job, &request, patience, display).await
}

/// Has the job itself compare the tables.
pub async fn verify(job: &ClusterJob, patterns: Vec<String>, display: &Display) -> Result<()> {
    let request = Request {
        operation: Operation {
            name: new_name("verify"),
            verify: Some(patterns),
            ..Operation::default()
        },
        suspends: false,
    };
    perform(job, &request, Some(RECORD_WITHIN), display).await
}

/// With no `patience` it does not wait.
async fn perform(
    job: &ClusterJob,
    request: &Request,
    patience: Option<Duration>,
    display: &Display,
) -> Result<()> {
    let found = job.get().await?;
    if found.resource.spec.suspend && patience.is_some() {
        return Err(bad_input(
            "the job is suspended, and runs operations only when it resumes; resume it first, or \
             give a verb --no-wait",
        ));
    }
    if request.suspends && found.status.phase == Phase::Completed {
        return Err(bad_input(
            "the job is complete, and would start no pod for the savepoint; leave out --suspend",
        ));
    }
    let name = cluster::submit(job, found, request).await?;
    let Some(patience) = patience else {
        print(name);
        return Ok(());
    };
    tracing::info!("waiting for the operation {name}, which goes on if this command is stopped");
    let (progress, tables) = watch::channel(Vec::new());
    let outcome = cluster::await_outcome(job, &name, request, patience, progress);
    let message = display
        .while_reading(Reading::Snapshot, tables, outcome)
        .await?;
    print(printable(&message));
    Ok(())
}
