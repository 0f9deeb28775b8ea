//! What the errors of the warehouse, and of the libraries that read and write it, mean for a job.

use std::{error::Error, io, iter::successors};

use arrow_schema::ArrowError;
use iceberg::ErrorKind;
use parquet::errors::ParquetError;
use tailrace_core::{
    fault::{Fault, Reason, ServerText},
    objects::error_code,
};
use tailrace_crds::message::line;

const MOST_CAUSE_BYTES: usize = 300;

/// Whose word lets the job into a store.
#[derive(Clone, Copy)]
pub enum Access {
    FileSystem,
    Spec,
    Vended,
}

type Cause<'a> = &'a (dyn Error + 'static);

/// The error, and all that lies under it.
fn causes<'a>(error: Cause<'a>) -> Vec<Cause<'a>> {
    successors(Some(error), |&cause| under(cause)).collect()
}

fn under<'a>(error: Cause<'a>) -> Option<Cause<'a>> {
    // The `source` of an I/O error skips the error that it wraps.
    match error.downcast_ref::<io::Error>() {
        Some(wrapper) => Some(wrapper.get_ref()?),
        None => error.source(),
    }
}

fn carried(causes: &[Cause<'_>]) -> Option<Fault> {
    let fault = causes
        .iter()
        .find_map(|cause| cause.downcast_ref::<Fault>());
    fault.cloned()
}

/// The fault for an error of the Iceberg, Parquet or Arrow library.
pub fn fault(error: impl Error + 'static) -> Fault {
    let causes = causes(&error);
    if let Some(fault) = carried(&causes) {
        return fault;
    }
    let mut words: Vec<String> = causes.iter().copied().filter_map(own_words).collect();
    if words.is_empty() {
        words.push(error.to_string());
    }
    let why = line(&words.join(": "), MOST_CAUSE_BYTES);
    let message = format!("cannot read or write an Iceberg table: {why}");
    let is_unsupported = |cause: &Cause<'_>| {
        let kind = cause
            .downcast_ref::<iceberg::Error>()
            .map(iceberg::Error::kind);
        kind == Some(ErrorKind::FeatureUnsupported)
    };
    let fault = if causes.iter().any(is_unsupported) {
        Fault::intervene(Reason::TargetMisfit, message)
    } else {
        Fault::retry(Reason::SinkError, message)
    };
    fault.with_server_text(ServerText::new(&error.to_string()))
}

/// The same in reading a file. Unless the store has failed, another try would do no better.
pub fn damage(error: impl Error + 'static) -> Fault {
    if let Some(fault) = carried(&causes(&error)) {
        return fault;
    }
    let message = format!("{}; find what damaged its file", fault(error).message);
    Fault::intervene(Reason::TargetMisfit, message)
}

/// For a file that the table's metadata names, and that is not all there.
pub fn lost(url: &str) -> Fault {
    let message = format!(
        "the table's file {} is gone or cut short; find what did that",
        shown(url)
    );
    Fault::intervene(Reason::TargetMisfit, message)
}

/// What a library says itself, less what may quote a row's value.
fn own_words(cause: Cause<'_>) -> Option<String> {
    if let Some(error) = cause.downcast_ref::<iceberg::Error>() {
        return Some(error.message().to_owned());
    }
    if let Some(error) = cause.downcast_ref::<ArrowError>() {
        let unfit = "a value does not fit its type".to_owned();
        return match error {
            ArrowError::ExternalError(_) => None,
            ArrowError::CastError(_)
            | ArrowError::ParseError(_)
            | ArrowError::ArithmeticOverflow(_) => Some(unfit),
            ArrowError::InvalidArgumentError(text) if text.contains("to store in") => Some(unfit),
            _ => Some(error.to_string()),
        };
    }
    match cause.downcast_ref::<ParquetError>() {
        Some(ParquetError::External(_)) => None,
        Some(error) => Some(error.to_string()),
        None => cause.downcast_ref::<io::Error>().map(ToString::to_string),
    }
}

fn s3_code(causes: &[Cause<'_>]) -> Option<String> {
    let code_of = |cause: &Cause<'_>| error_code(&cause.to_string()).map(String::from);
    causes.iter().find_map(code_of)
}

/// The deepest cause, less the body of any answer.
fn root_cause(causes: &[Cause<'_>]) -> String {
    let text = causes.last().map(ToString::to_string).unwrap_or_default();
    if let Some((_, rest)) = text.split_once("non-2xx status code: ") {
        let status: String = rest.chars().take(3).collect();
        return format!("HTTP {status}");
    }
    if text.contains("returned error response") {
        return "it answered with an error".into();
    }
    line(&text, MOST_CAUSE_BYTES)
}

/// Whether the file is not there, though its bucket is.
pub fn is_missing(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. })
        && s3_code(&causes(error)).as_deref() != Some("NoSuchBucket")
}

/// Other engines name a folder after a partition's value, which is a row's.
fn shown(url: &str) -> String {
    let parts = url
        .split('/')
        .map(|part| if part.contains('=') { "..." } else { part });
    line(&parts.collect::<Vec<_>>().join("/"), MOST_CAUSE_BYTES)
}

/// The fault for a store's error at this location.
pub fn classify(error: Cause<'_>, url: &str, access: Access) -> Fault {
    let causes = causes(error);
    if let Some(fault) = carried(&causes) {
        return fault;
    }
    let url = shown(url);
    let cause = s3_code(&causes).unwrap_or_else(|| root_cause(&causes));
    if cause == "NoSuchBucket" {
        let message = format!(
            "the bucket of {url} does not exist; create it, or correct spec.sink.iceberg.warehouse"
        );
        return Fault::intervene(Reason::SinkMisconfigured, message);
    }
    if is_refusal(&causes, &cause) {
        let remedy = match access {
            Access::FileSystem => "let the job read and write spec.sink.iceberg.warehouse",
            Access::Spec => {
                "check the keys in spec.sink.iceberg.s3, and that they may list, get, put and \
                 delete there"
            }
            Access::Vended => {
                "have spec.sink.iceberg.catalog vend credentials that may list, get, put and \
                 delete there, or set spec.sink.iceberg.s3"
            }
        };
        let message = format!("the warehouse refused access to {url} ({cause}); {remedy}");
        return Fault::intervene(Reason::AccessDenied, message);
    }
    let remedy = match access {
        Access::FileSystem => "check the disk of spec.sink.iceberg.warehouse",
        Access::Spec => "check spec.sink.iceberg.s3, and that the store is up",
        Access::Vended => "check that the store which spec.sink.iceberg.catalog names is up",
    };
    let message = format!("cannot use {url} in the warehouse ({cause}); {remedy}");
    Fault::retry(Reason::SinkError, message)
}

fn is_refusal(causes: &[Cause<'_>], cause: &str) -> bool {
    const REFUSALS: [&str; 6] = [
        "AccessDenied",
        "AllAccessDisabled",
        "InvalidAccessKeyId",
        "SignatureDoesNotMatch",
        "HTTP 401",
        "HTTP 403",
    ];
    let is_denial = |cause: &Cause<'_>| {
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        matches!(
            kind,
            Some(io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
        ) || matches!(
            cause.downcast_ref::<object_store::Error>(),
            Some(
                object_store::Error::PermissionDenied { .. }
                    | object_store::Error::Unauthenticated { .. }
            )
        )
    };
    REFUSALS.contains(&cause) || causes.iter().any(is_denial)
}

#[cfg(test)]
mod tests {

    use tailrace_core::fault::Remedy;

    use super::*;

    fn generic(source: impl Into<Box<dyn Error + Send + Sync>>) -> object_store::Error {
        object_store::Error::Generic {
            store: "test",
            source: source.into(),
        }
    }

    #[test]
    fn a_fault_comes_back_through_every_library() {
        let raised = Fault::intervene(Reason::AccessDenied, "refused");
        let iceberg = iceberg::Error::new(ErrorKind::Unexpected, "").with_source(raised.clone());
        let parquet = ParquetError::External(Box::new(io::Error::other(iceberg)));
        assert_eq!(fault(ArrowError::ExternalError(Box::new(parquet))), raised);
    }

    #[test]
    fn a_value_in_a_librarys_error_is_left_out() {
        let cast = ArrowError::CastError("Cannot cast 'canary'".into());
        let error = iceberg::Error::new(ErrorKind::Unexpected, "reading").with_source(cast);
        let message = fault(error).message;
        assert!(
            message.ends_with("reading: a value does not fit its type"),
            "{message}"
        );
    }

    #[test]
    fn a_stores_error_has_its_remedy_and_none_of_its_body() {
        let status = "Server returned non-2xx status code:";
        for (text, remedy) in [
            (format!("{status} 403 Forbidden: canary"), Remedy::Intervene),
            (
                format!("{status} 404: <Code>NoSuchBucket</Code>canary"),
                Remedy::Intervene,
            ),
            (
                "key canary: denied (code: AccessDenied)".into(),
                Remedy::Intervene,
            ),
            (
                format!("{status} 400: <Code>ExpiredToken</Code>canary"),
                Remedy::Retry,
            ),
            (
                format!("{status} 503 Service Unavailable: canary"),
                Remedy::Retry,
            ),
        ] {
            let fault = classify(&generic(text), "s3://lake/t/id=canary/a", Access::Spec);
            assert_eq!(fault.remedy, remedy, "{fault}");
            assert!(!fault.message.contains("canary"), "{fault}");
        }
        for (kind, remedy) in [
            (io::ErrorKind::PermissionDenied, Remedy::Intervene),
            (io::ErrorKind::StorageFull, Remedy::Retry),
        ] {
            let error = generic(io::Error::from(kind));
            assert_eq!(classify(&error, "/t", Access::FileSystem).remedy, remedy);
        }
    }

    #[test]
    fn a_missing_bucket_is_not_a_missing_file() {
        let not_found = |code: &str| object_store::Error::NotFound {
            path: "a".into(),
            source: format!("<Code>{code}</Code>").into(),
        };
        assert!(is_missing(&not_found("NoSuchKey")));
        assert!(!is_missing(&not_found("NoSuchBucket")));
    }
}
