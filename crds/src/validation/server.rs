//! The rules for a server's address and its TLS.

use super::field::{is_key_character, require};
use crate::{
    endpoint::split_address,
    invalid::Invalid,
    tls::{Tls, TlsMode},
};

pub fn check_server(field: &str, host: &str, port: u16, tls: &Tls) -> Result<(), Invalid> {
    let bare = !host.is_empty()
        && (host.chars().all(is_key_character) || host.parse::<std::net::IpAddr>().is_ok());
    require(
        bare,
        format!("{field}.host"),
        "must be a host name or an address alone; the port has a field of its own",
    )?;
    require(
        port != 0,
        format!("{field}.port"),
        "must be from 1 to 65535",
    )?;
    check_tls(&format!("{field}.tls"), tls)
}

pub fn check_tls(field: &str, tls: &Tls) -> Result<(), Invalid> {
    require(
        tls.cert.is_some() == tls.key.is_some(),
        field,
        "needs both cert and key, or neither",
    )?;
    let verifies = matches!(tls.mode, TlsMode::VerifyFull | TlsMode::VerifyCA);
    require(
        verifies || tls.ca.is_none(),
        field,
        "has a ca that its mode would not check; use VerifyFull or VerifyCA",
    )?;
    require(
        tls.mode != TlsMode::VerifyCA || tls.ca.is_some(),
        field,
        "needs a ca with mode VerifyCA",
    )?;
    require(
        tls.mode != TlsMode::Disable || tls.cert.is_none(),
        field,
        "has a cert, but its mode is Disable",
    )
}

pub fn check_addresses(
    path: &str,
    field: &str,
    addresses: &[String],
    tls: &Tls,
) -> Result<(), Invalid> {
    require(
        addresses.len() <= 32,
        format!("{path}.{field}"),
        "may have 32 addresses at most",
    )?;
    for (index, address) in addresses.iter().enumerate() {
        let malformed =
            || Invalid::new(format!("{path}.{field}[{index}]"), "must be one host:port");
        let (host, port) = split_address(address).ok_or_else(malformed)?;
        // A bad host or port is reported as the list's item, and bad TLS under its own field.
        check_server("", host, port, &Tls::default()).map_err(|_| malformed())?;
        check_server(path, host, port, tls)?;
    }
    Ok(())
}
