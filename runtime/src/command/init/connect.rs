//! Logs in to a server, and settles how the job encrypts its connections to it.
//!
//! Each try sends the password, so a weaker mode is tried only with leave: that of the URL, of a
//! person, or of an address on this machine, where nobody is in between.

use tailrace_core::{
    connectors::Connectors,
    fault::{Fault, Reason, Result, Side},
};
use tailrace_crds::spec::TlsMode;
use tailrace_import::urls::{Draft, Endpoint, Product, TlsWish};

use super::{
    loaded,
    questions::{self, Audience, MOST_TRIES},
    report::{note, place},
};

/// Returns what tells the server from others.
pub async fn establish(audience: Audience, draft: &mut Draft, side: Side) -> Result<String> {
    if endpoint_on(draft, side).product == Product::Iceberg {
        // Its URL's scheme has settled that, and it has no password to ask for.
        return log_in(draft, side).await;
    }
    let mut outcome = log_in_as_safely_as_allowed(draft, side).await;
    if audience == Audience::Person {
        for _ in 0..MOST_TRIES {
            let Err(fault) = &outcome else { break };
            let endpoint = endpoint_on(draft, side);
            if may_be_tls(endpoint, fault) && endpoint.tls_wish != TlsWish::Stated {
                note(fault);
                let failure = with_remedy(endpoint, fault.clone());
                questions::choose_tls(endpoint, failure)?;
            } else if fault.reason == Reason::AccessDenied && endpoint.user.is_some() {
                note(fault);
                endpoint.password = Some(questions::password(side)?);
            } else {
                break;
            }
            outcome = log_in(draft, side).await;
        }
    }
    let endpoint = endpoint_on(draft, side);
    let identity = outcome.map_err(|fault| with_remedy(endpoint, fault))?;
    let encryption = match endpoint.tls {
        TlsMode::VerifyFull | TlsMode::VerifyCA => "with verified TLS",
        TlsMode::Require => "with TLS, but its certificate is not checked",
        TlsMode::Disable => "with no TLS",
    };
    note(format_args!(
        "connected to {}, {encryption}",
        place(endpoint)
    ));
    Ok(identity)
}

fn endpoint_on(draft: &mut Draft, side: Side) -> &mut Endpoint {
    match side {
        Side::Source => &mut draft.source,
        Side::Sink => &mut draft.sink,
    }
}

async fn log_in(draft: &Draft, side: Side) -> Result<String> {
    let local = loaded::local(draft)?;
    let (id, spec) = (local.resource.checkpoint_id(), &local.resource.spec);
    match side {
        Side::Source => {
            let source = local.connectors.source(spec)?;
            Ok(source.inspect(&id).await?.server)
        }
        Side::Sink => {
            let sink = local.connectors.sink(spec)?;
            Ok(sink.inspect(&id, spec.sink.delivery()).await?.server)
        }
    }
}

async fn log_in_as_safely_as_allowed(draft: &mut Draft, side: Side) -> Result<String> {
    let mut outcome = log_in(draft, side).await;
    for &mode in weaker_modes(endpoint_on(draft, side)) {
        let endpoint = endpoint_on(draft, side);
        if !matches!(&outcome, Err(fault) if may_be_tls(endpoint, fault)) {
            break;
        }
        endpoint.tls = mode;
        outcome = log_in(draft, side).await;
    }
    outcome
}

/// Those that may be tried without asking, the safest first.
fn weaker_modes(endpoint: &Endpoint) -> &'static [TlsMode] {
    let is_allowed = match endpoint.tls_wish {
        TlsWish::Stated => false,
        TlsWish::IfOffered => true,
        TlsWish::Unstated => endpoint.is_loopback(),
    };
    if !is_allowed {
        &[]
    } else if endpoint.pems.is_empty() {
        &[TlsMode::Require, TlsMode::Disable]
    } else {
        // A client certificate needs TLS.
        &[TlsMode::Require]
    }
}

/// Other servers than MySQL and PostgreSQL meet TLS that they lack with silence, or hang up.
fn may_be_tls(endpoint: &Endpoint, fault: &Fault) -> bool {
    let is_unreachable = fault.reason == endpoint.side.unreachable();
    endpoint.tls != TlsMode::Disable
        && (fault.reason == Reason::TlsFailed
            || (is_unreachable && !endpoint.product.is_relational()))
}

/// The connectors' messages speak of the spec, which the user has not seen yet.
fn with_remedy(endpoint: &Endpoint, fault: Fault) -> Fault {
    let side = endpoint.side;
    let remedy = if may_be_tls(endpoint, &fault) {
        format!(
            "In the {side}'s URL, TLS is set by parameters, as in ...?sslmode=require. Give \
             sslrootcert=FILE for a private authority (with sslmode=verify-ca if the certificate does \
             not name the host), sslmode=require to encrypt unchecked, or sslmode=disable for no TLS"
        )
    } else if fault.reason == Reason::AccessDenied {
        format!("The account comes from the {side}'s URL, where a % in a password is written %25")
    } else {
        return fault;
    };
    Fault {
        message: format!("{fault}\n{remedy}"),
        ..fault
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_weakened_only_on_loopback_or_by_the_urls_leave() {
        for (url, is_weakened) in [
            ("mysql://cdc@localhost", true),
            ("mysql://cdc@db?ssl-mode=PREFERRED", true),
            ("mysql://cdc@db", false),
            ("mysql://cdc@localhost?ssl-mode=REQUIRED", false),
            ("mysql://cdc@localhost?ssl-ca=ca.pem", false),
            ("mongodb://localhost,db", false),
        ] {
            let endpoint = Endpoint::read(url, Side::Source).unwrap();
            assert_eq!(!weaker_modes(&endpoint).is_empty(), is_weakened, "{url}");
        }
    }
}
