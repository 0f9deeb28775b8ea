//! Names in a job's pods, which the operator gives them and the command line goes by.

/// Where the image has the `tailrace` program.
pub const PROGRAM: &str = "/usr/local/bin/tailrace";
pub const CONTAINER: &str = "worker";
/// The volume with the starting assignment.
pub const CONFIG_VOLUME: &str = "config";
/// The volume with the job's certificate.
pub const TLS_VOLUME: &str = "tls";
/// Tells one job's pods from another's, in every selector.
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
/// On pods, since those of a deleted job can outlast it under the same names.
pub const UID_ANNOTATION: &str = "tailrace.dev/job-uid";
