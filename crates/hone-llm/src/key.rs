//! Which key goes to which server. A vendor's key goes only to that vendor, unless the user names
//! it for another server.

use hone_core::{Error, Result, secrets};
use reqwest::Url;

use crate::vendor::Vendor;

/// A shorter key is a local server's placeholder, and may well be a word in the kernel.
const MIN_SECRET_BYTES: usize = 16;

pub struct ApiKey {
    /// The environment variable that it was read from.
    pub variable: String,
    pub secret: String,
}

impl ApiKey {
    /// The key to send to a server, if there is one. `named` is the variable that the user has
    /// named for that server.
    pub fn for_server(
        vendor: &Vendor,
        base_url: &str,
        named: Option<&str>,
    ) -> Result<Option<Self>> {
        let url = parse_base_url(base_url)?;
        let key = variables(vendor, base_url, named)
            .into_iter()
            .find_map(Self::from_environment);
        if let Some(key) = key {
            if !key.secret.chars().all(|letter| letter.is_ascii_graphic()) {
                let message = format!("{} holds characters that no key has", key.variable);
                return Err(Error::input(message).hint("paste it again"));
            }
            hone_http::check_private(&url, &key.variable)?;
            return Ok(Some(key));
        }
        if !url.username().is_empty() {
            hone_http::check_private(&url, "the URL's credentials")?;
        }
        match named {
            Some(variable) => Err(not_set(variable)),
            None => Ok(None),
        }
    }

    fn from_environment(variable: &str) -> Option<Self> {
        let secret = std::env::var(variable).ok()?.trim().to_owned();
        (!secret.is_empty()).then(|| Self {
            variable: variable.to_owned(),
            secret,
        })
    }

    /// Whether it is a token, as in `ANTHROPIC_AUTH_TOKEN`. Some servers want a token in another
    /// header than a key.
    pub fn is_bearer_token(&self) -> bool {
        !self.variable.ends_with("KEY")
    }

    /// Removes the key from a server's answer. Servers quote a key that they refuse.
    pub(crate) fn redact(&self, text: &str) -> String {
        if self.secret.len() < MIN_SECRET_BYTES {
            return text.to_owned();
        }
        text.replace(&self.secret, "[key]")
    }
}

/// The environment variables that may hold the key for a server, in order of preference.
pub fn variables<'a>(vendor: &Vendor, base_url: &str, named: Option<&'a str>) -> Vec<&'a str> {
    match named {
        Some(named) => vec![named],
        None if vendor.key_belongs_to(base_url) => vendor.key_variables.to_vec(),
        None => Vec::new(),
    }
}

/// Parses a server's address. It will be stored with the run, so it may hold no secret.
pub fn parse_base_url(base_url: &str) -> Result<Url> {
    let url = match Url::parse(base_url) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        _ => {
            return Err(Error::input(format!("`{base_url}` is not a URL"))
                .hint("write, say, http://localhost:8080/v1"));
        }
    };
    let has_secret_parameter = url
        .query_pairs()
        .any(|(name, _)| secrets::may_be_secret(name.as_ref().as_ref()));
    if url.password().is_some() || has_secret_parameter {
        return Err(Error::input(
            "the base URL holds a password or a key, which would be stored with the run",
        )
        .hint("put it in the environment, and name it with `--key-variable`"));
    }
    Ok(url)
}

pub fn not_set(variable: &str) -> Error {
    Error::input(format!("{variable} is not set"))
        .hint("set it, or name a server that needs no key with `--base-url`")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Api;

    #[test]
    fn a_vendors_key_goes_only_to_its_own_hosts_unless_it_is_named() {
        let openai = Api::CHAT.vendor();
        for url in ["https://api.openai.com/v1", "https://eu.api.openai.com/v1"] {
            assert_eq!(variables(openai, url, None), ["OPENAI_API_KEY"]);
            assert!(variables(Api::MESSAGES.vendor(), url, None).is_empty());
        }
        for url in [
            "https://api.openai.com.test/v1",
            "https://api.openai.com@other.test",
            "https://myapi.openai.com",
        ] {
            assert!(variables(openai, url, None).is_empty(), "{url}");
            assert_eq!(variables(openai, url, Some("MY_KEY")), ["MY_KEY"]);
        }
    }

    #[test]
    fn a_base_url_may_not_hold_a_secret() {
        assert!(parse_base_url("https://models.test/v1?api-version=1").is_ok());
        assert!(parse_base_url("https://me:password@models.test/v1").is_err());
        assert!(parse_base_url("https://models.test/v1?api_key=abc").is_err());
    }
}
