//! What every HTTP client of hone's has in common: TLS, proxies, and where a key may be sent.

use std::net::IpAddr;
use std::time::Duration;

use hone_core::{Error, Result};
use reqwest::{ClientBuilder, Url};

const INSECURE_HOSTS: &str = "HONE_INSECURE_HOSTS";

/// Starts building a client for `server`.
pub fn builder(server: &Url) -> ClientBuilder {
    // This fails only if a provider is installed already.
    #[expect(
        deprecated,
        reason = "the other provider takes longer to build than all of hone"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .user_agent(concat!("hone/", env!("CARGO_PKG_VERSION")));
    if is_this_machine(server) {
        // A proxy would carry plain HTTP, and its key, off this machine.
        builder = builder.no_proxy();
    }
    if server.scheme() == "http" {
        // Without this, a machine with no certificates could not even reach a local server.
        builder = builder.tls_certs_only([]);
    }
    builder
}

/// Fails if anyone between here and `server` could read the key that `what` names.
pub fn check_private(server: &Url, what: &str) -> Result<()> {
    let host = server.host_str().unwrap_or_default();
    let is_allowed = std::env::var(INSECURE_HOSTS)
        .unwrap_or_default()
        .split(',')
        .any(|allowed| allowed.trim().eq_ignore_ascii_case(host));
    if server.scheme() == "https" || is_this_machine(server) || is_allowed {
        return Ok(());
    }
    let hint = format!(
        "use https, or a tunnel to localhost; on a network that you trust, set \
         {INSECURE_HOSTS}={host}"
    );
    Err(Error::input(format!("{what} would go to {host} over plain HTTP")).hint(hint))
}

/// The deepest cause of an error. The outer ones say only that a request failed.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}

fn is_this_machine(server: &Url) -> bool {
    let host = server.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost"
        || address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_travels_in_the_clear_only_within_this_machine() {
        let is_private = |url: &str| check_private(&url.parse().unwrap(), "KEY").is_ok();
        assert!(is_private("https://models.test"));
        assert!(is_private("http://localhost:8080"));
        assert!(is_private("http://[::1]:8080"));
        assert!(!is_private("http://models.test"));
        assert!(!is_private("http://localhost.models.test"));
    }
}
