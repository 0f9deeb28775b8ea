//! The kinds of server, and the schemes that name them.

use tailrace_core::fault::Side;
use tailrace_crds::spec::TlsMode;

/// A kind of server that a URL can name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    MySql,
    Postgres,
    MongoDb,
    Kafka,
    ClickHouse,
    Elasticsearch,
    Redis,
    HBase,
    Iceberg,
}

impl Product {
    /// Also gives the mode of TLS, if the scheme says it. What follows a `+` is either a protocol, or
    /// a driver as in `mysql+pymysql`.
    pub(super) fn of_scheme(
        scheme: &str,
        side: Side,
    ) -> Result<(Self, Option<TlsMode>), &'static str> {
        let (name, suffix) = scheme.split_once('+').unwrap_or((scheme, ""));
        let product = match (name, side) {
            ("mysql" | "mysql2" | "mariadb", _) => Self::MySql,
            ("postgres" | "postgresql", _) => Self::Postgres,
            ("mongodb", Side::Source) => Self::MongoDb,
            ("kafka", Side::Sink) => Self::Kafka,
            ("clickhouse" | "ch", Side::Sink) => Self::ClickHouse,
            ("elasticsearch" | "opensearch", Side::Sink) => Self::Elasticsearch,
            ("redis" | "rediss", Side::Sink) => Self::Redis,
            ("hbase", Side::Sink) => Self::HBase,
            ("http" | "https", Side::Sink) => {
                return Err("must say which server it is, as clickhouse+https://, \
                            elasticsearch+https:// and hbase+http:// do");
            }
            (_, Side::Source) => {
                return Err("must begin with mysql://, mariadb://, postgres:// or mongodb://");
            }
            (_, Side::Sink) => {
                return Err(
                    "must begin with mysql://, postgres://, kafka://, clickhouse://, \
                            elasticsearch://, opensearch://, redis://, rediss://, hbase://, \
                            iceberg+file://, iceberg+s3:// or iceberg+https://",
                );
            }
        };
        let mode = match (name, suffix) {
            (_, "srv") => {
                return Err(
                    "cannot be looked up by SRV records; list the members, as in \
                            mongodb://user@host1:27017,host2:27017/database?authSource=admin",
                );
            }
            ("redis", _) | (_, "http") => Some(TlsMode::Disable),
            ("rediss", _) | (_, "https") => Some(TlsMode::VerifyFull),
            _ => None,
        };
        Ok((product, mode))
    }

    /// Its field in the spec.
    pub fn field(self) -> &'static str {
        match self {
            Self::MySql => "mysql",
            Self::Postgres => "postgres",
            Self::MongoDb => "mongodb",
            Self::Kafka => "kafka",
            Self::ClickHouse => "clickhouse",
            Self::Elasticsearch => "elasticsearch",
            Self::Redis => "redis",
            Self::HBase => "hbase",
            Self::Iceberg => "iceberg",
        }
    }

    pub(super) fn usual_port(self, mode: TlsMode) -> u16 {
        match self {
            Self::MySql => 3306,
            Self::Postgres => 5432,
            Self::MongoDb => 27017,
            Self::Kafka => 9092,
            Self::ClickHouse if mode == TlsMode::Disable => 8123,
            Self::ClickHouse => 8443,
            Self::Elasticsearch => 9200,
            Self::Redis => 6379,
            Self::HBase => 8080,
            Self::Iceberg => 443,
        }
    }

    /// Such a server always wants an account, and tells a failure of TLS from any other.
    pub fn is_relational(self) -> bool {
        matches!(self, Self::MySql | Self::Postgres)
    }
}
