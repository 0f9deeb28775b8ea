//! Reaching a server: sockets, TLS, HTTP and signing in, for the connectors whose libraries do not
//! see to it.

pub mod http;
pub mod race;
mod remote;
pub mod s3;
pub mod scram;
pub mod socket;
pub mod tls;

pub use self::remote::{ANSWER_WITHIN, CONNECT_WITHIN, Remote};
