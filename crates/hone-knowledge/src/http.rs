//! What every HTTP client of hone's has in common.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::{ClientBuilder, Response, Url};

const INSECURE_HOSTS: &str = "HONE_INSECURE_HOSTS";

pub fn builder(server: &Url) -> ClientBuilder {
    // It fails only if one is installed already.
    #[expect(
        deprecated,
        reason = "the other provider takes longer to build than all of hone"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().connect_timeout(Duration::from_secs(10));
    let builder = builder.user_agent(concat!("hone/", env!("CARGO_PKG_VERSION")));
    // A proxy would carry plain HTTP, and its key, off this machine.
    let builder = if is_this_machine(server) {
        builder.no_proxy()
    } else {
        builder
    };
    // Without this, a machine with no certificates could not even reach a local server.
    if server.scheme() == "http" {
        builder.tls_certs_only([])
    } else {
        builder
    }
}

fn is_this_machine(server: &Url) -> bool {
    let host = server.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost"
        || address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}

/// Fails if anyone between here and `server` could read the key that `what` names.
pub fn check_private(server: &Url, what: &str) -> hone_core::Result<()> {
    let host = server.host_str().unwrap_or_default();
    let allowed = std::env::var(INSECURE_HOSTS).unwrap_or_default();
    let is_allowed = allowed
        .split(',')
        .any(|allowed| allowed.trim().eq_ignore_ascii_case(host));
    if server.scheme() == "https" || is_this_machine(server) || is_allowed {
        return Ok(());
    }
    Err(
        hone_core::Error::input(format!("{what} would go to {host} over plain HTTP")).hint(
            format!(
                "use https, or a tunnel to localhost; on a network that you trust, set \
                 {INSECURE_HOSTS}={host}"
            ),
        ),
    )
}

/// Its first `most` bytes.
pub(crate) async fn body(mut response: Response, most: usize) -> reqwest::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await?.filter(|_| bytes.len() < most) {
        bytes.extend_from_slice(&chunk);
    }
    bytes.truncate(most);
    Ok(bytes)
}

/// Its deepest cause, which says what went wrong.
pub(crate) fn explained(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        error.source()
    });
    causes.last().map_or_else(String::new, ToString::to_string)
}

/// The server that `variable` names, or else `usual`, unless `HONE_OFFLINE` forbids the network.
pub(crate) fn server(variable: &str, usual: &str) -> hone_core::Result<Url> {
    use hone_core::Error;
    let set = |variable| {
        std::env::var(variable)
            .ok()
            .filter(|value| !value.is_empty())
    };
    if set("HONE_OFFLINE").is_some_and(|value| value != "0") {
        return Err(
            Error::machine("HONE_OFFLINE is set").hint("unset it, or sync from local clones")
        );
    }
    let address = set(variable).unwrap_or_else(|| usual.into());
    Url::parse(&format!("{}/", address.trim_end_matches('/'))).map_err(|_| {
        Error::input(format!("{variable} is not a URL")).hint(format!("write, say, {usual}"))
    })
}
