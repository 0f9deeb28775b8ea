//! Every source and every sink, with what it can do. A new connector adds its row here.

use tailrace_crds::spec::Delivery::{self, AtLeastOnce, ExactlyOnce, TwoPhase};

/// A kind of source.
pub struct Source {
    /// Its name in the README's table.
    pub title: &'static str,
    /// One for each version that is tested, as `Lab::any` names them.
    pub servers: &'static [&'static str],
    pub has_sql: bool,
}

/// What a sink keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Tables that take SQL.
    Tables,
    /// Rows by key.
    Keys,
    Events,
}

/// A kind of sink.
pub struct Sink {
    /// Its name in the README's table, whose order this table has.
    pub title: &'static str,
    /// One for each version that is tested, as `Lab::any` names them.
    pub servers: &'static [&'static str],
    pub form: Form,
    pub deliveries: &'static [Delivery],
    /// It can refuse the writes of a process that has been replaced.
    pub fences: bool,
}

impl Sink {
    pub fn has_sql(&self) -> bool {
        self.form == Form::Tables
    }

    pub fn takes_events(&self) -> bool {
        self.form == Form::Events
    }

    pub fn has_ledger(&self) -> bool {
        self.deliveries.contains(&ExactlyOnce)
    }
}

pub const DELIVERIES: &[Delivery] = &[ExactlyOnce, TwoPhase, AtLeastOnce];

pub const SOURCES: &[Source] = &[
    Source {
        title: "MySQL",
        servers: &["8.4"],
        has_sql: true,
    },
    Source {
        title: "PostgreSQL",
        servers: &["pg-18", "pg-15"],
        has_sql: true,
    },
    Source {
        title: "MongoDB",
        servers: &["mongodb"],
        has_sql: false,
    },
];

pub const SINKS: &[Sink] = &[
    Sink {
        title: "MySQL",
        servers: &["sink"],
        form: Form::Tables,
        deliveries: DELIVERIES,
        fences: true,
    },
    Sink {
        title: "PostgreSQL",
        servers: &["pg-sink-18", "pg-sink-15"],
        form: Form::Tables,
        deliveries: DELIVERIES,
        fences: true,
    },
    Sink {
        title: "Kafka",
        servers: &["kafka"],
        form: Form::Events,
        deliveries: &[ExactlyOnce, AtLeastOnce],
        fences: true,
    },
    Sink {
        title: "ClickHouse",
        servers: &["clickhouse"],
        form: Form::Keys,
        deliveries: &[AtLeastOnce],
        fences: true,
    },
    Sink {
        title: "Elasticsearch",
        servers: &["opensearch", "elasticsearch"],
        form: Form::Keys,
        deliveries: &[AtLeastOnce],
        fences: true,
    },
    Sink {
        title: "Redis",
        servers: &["redis"],
        form: Form::Keys,
        deliveries: &[AtLeastOnce],
        fences: true,
    },
    Sink {
        title: "HBase",
        servers: &["hbase"],
        form: Form::Keys,
        deliveries: &[AtLeastOnce],
        fences: true,
    },
    Sink {
        title: "Iceberg",
        servers: &["iceberg"],
        form: Form::Keys,
        deliveries: &[ExactlyOnce, TwoPhase],
        fences: true,
    },
    Sink {
        title: "Standard output",
        servers: &["stdout"],
        form: Form::Events,
        deliveries: &[AtLeastOnce],
        fences: false,
    },
];
