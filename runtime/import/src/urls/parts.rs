//! Takes a server's URL apart.
//!
//! People leave `@`, `/`, `?` and `#` unescaped in passwords, and a standard parser then takes some of
//! the password for the host or the path. So each `@` is tried as the end of the account, and the URL
//! must make sense in exactly one way. No error quotes any of it.

use std::net::{IpAddr, Ipv6Addr};

use percent_encoding::percent_decode_str;

const MAX_BYTES: usize = 4096;
const MALFORMED: &str = "must be like mysql://user:password@host:port/database?name=value, with an \
                         IPv6 address in brackets and an & in a value as %26";

/// A server's name or address, and its port if one is given.
#[derive(Clone)]
pub struct Host {
    pub name: String,
    pub port: Option<u16>,
}

/// It has no `Debug`, as it holds a password.
pub struct Parts {
    /// In lower case, and with no `jdbc:`.
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<String>,
    /// At least one.
    pub hosts: Vec<Host>,
    pub path: Option<String>,
    pub parameters: Vec<(String, String)>,
}

impl Host {
    fn read(text: &str) -> Option<Self> {
        let (name, rest) = match text.strip_prefix('[') {
            Some(inside) => inside.split_once(']')?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let is_valid = if text.starts_with('[') {
            name.parse::<Ipv6Addr>().is_ok()
        } else {
            !name.is_empty() && name.chars().all(is_name_character)
        };
        if !is_valid {
            return None;
        }
        let port = match rest {
            "" | ":" => None,
            _ => Some(rest.strip_prefix(':')?.parse().ok()?),
        };
        Some(Self {
            name: name.into(),
            port,
        })
    }

    /// By its text alone: what a name resolves to is for others to decide.
    pub fn is_loopback(&self) -> bool {
        match self.name.parse::<IpAddr>() {
            Ok(address) => address.is_loopback(),
            Err(_) => self.name.eq_ignore_ascii_case("localhost"),
        }
    }

    pub fn with_port(&self, default: u16) -> String {
        let (name, port) = (&self.name, self.port.unwrap_or(default));
        if name.contains(':') {
            format!("[{name}]:{port}")
        } else {
            format!("{name}:{port}")
        }
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')
}

impl Parts {
    pub fn read(text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_BYTES {
            return Err("is too long for a URL");
        }
        let (scheme, rest) = text.split_once("://").ok_or(MALFORMED)?;
        let scheme = scheme.to_ascii_lowercase();
        let scheme = scheme.strip_prefix("jdbc:").unwrap_or(&scheme);
        let mut readings = Vec::from_iter(Self::with_no_account(scheme, rest));
        for (at, _) in rest.match_indices('@') {
            readings.extend(Self::with_account(scheme, &rest[..at], &rest[at + 1..]));
        }
        if readings.len() > 1 {
            return Err(
                "can be read in more than one way; write an @ in a password or a value as \
                        %40, and a ? as %3F",
            );
        }
        readings.pop().ok_or(MALFORMED)
    }

    fn with_account(scheme: &str, account: &str, rest: &str) -> Option<Self> {
        let (user, password) = match account.split_once(':') {
            Some((user, password)) => (user, Some(password)),
            None => (account, None),
        };
        // This @ is in a parameter, as in JDBC's ?user=cdc&password=p@ss.
        let has_parameter = |name: &str| {
            account.contains(&format!("?{name}=")) || account.contains(&format!("&{name}="))
        };
        if user.contains(['/', '?']) || has_parameter("user") || has_parameter("password") {
            return None;
        }
        Some(Self {
            user: Some(decode(user)).filter(|user| !user.is_empty()),
            password: password.map(decode),
            ..Self::with_no_account(scheme, rest)?
        })
    }

    fn with_no_account(scheme: &str, text: &str) -> Option<Self> {
        let (place, query) = text.split_once('?').unwrap_or((text, ""));
        let (hosts, path) = place.split_once('/').unwrap_or((place, ""));
        let path = path.trim_end_matches('/');
        if path.contains(['@', '/']) {
            return None;
        }
        let mut parameters = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=')?;
            if name.is_empty() || !name.chars().all(is_name_character) {
                return None;
            }
            parameters.push((name.to_owned(), decode(value)));
        }
        Some(Self {
            scheme: scheme.into(),
            user: None,
            password: None,
            hosts: hosts.split(',').map(Host::read).collect::<Option<_>>()?,
            path: Some(decode(path)).filter(|path| !path.is_empty()),
            parameters,
        })
    }
}

/// A text that cannot be percent-encoded, such as `100%sure`, is taken as it is.
fn decode(text: &str) -> String {
    let is_escape = |after: &str| {
        let digits = after.as_bytes().get(..2);
        digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    };
    if text.split('%').skip(1).all(is_escape)
        && let Ok(decoded) = percent_decode_str(text).decode_utf8()
    {
        return decoded.into_owned();
    }
    text.into()
}
