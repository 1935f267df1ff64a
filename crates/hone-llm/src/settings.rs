//! Which model is called, where, and how.

use hone_core::Result;
use serde::{Deserialize, Serialize};

use crate::api::Api;
use crate::key::{self, ApiKey};
use crate::price::Price;
use crate::vendor::Vendor;

/// Room for a listed model to think at length, and then write a kernel.
const DEFAULT_MAX_TOKENS: u32 = 64_000;
/// Many other models and servers reject a higher limit.
const DEFAULT_UNLISTED_MAX_TOKENS: u32 = 16_000;
const DEFAULT_RETRIES: u32 = 8;

/// These are stored with a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelSettings {
    pub api: Api,
    pub name: String,
    pub base_url: String,
    /// The environment variable that holds the key. With none, only the vendor's own server gets a
    /// key, from the vendor's usual variable.
    pub key_variable: Option<String>,
    /// Anthropic's `anthropic-version`, if not the default.
    pub api_version: Option<String>,
    pub price: Option<Price>,
    /// The longest reply, in tokens, thinking included.
    pub max_tokens: u32,
    /// The user has not chosen `max_tokens`, so it is raised if a reply is cut off.
    #[serde(default)]
    pub may_raise_max_tokens: bool,
    /// How hard the model thinks, in its API's own word.
    pub effort: Option<String>,
    pub tools: bool,
    pub stream: bool,
    pub retries: u32,
}

impl ModelSettings {
    /// The vendor's default model, at the server that the environment names or else the vendor's.
    pub fn default_for(vendor: &Vendor) -> Self {
        let base_url = vendor
            .exported_base_url()
            .unwrap_or_else(|| vendor.base_url.into());
        Self {
            api: Api::default_at(vendor, &base_url),
            name: vendor.default_model.into(),
            base_url,
            key_variable: None,
            api_version: None,
            price: Price::known(vendor.default_model),
            max_tokens: Self::default_max_tokens(vendor.default_model),
            may_raise_max_tokens: true,
            effort: None,
            tools: true,
            stream: true,
            retries: DEFAULT_RETRIES,
        }
    }

    pub fn default_max_tokens(model: &str) -> u32 {
        if Price::known(model).is_some() {
            DEFAULT_MAX_TOKENS
        } else {
            DEFAULT_UNLISTED_MAX_TOKENS
        }
    }

    /// The price of one call, with the surcharges for a long prompt and for a regional host.
    pub fn call_price(&self) -> Option<Price> {
        let mut price = self.price?;
        let is_list_price = Price::known(&self.name) == Some(price);
        if is_list_price && self.api.vendor().is_regional_host(&self.base_url) {
            price = price.at_regional_host();
        }
        Some(price.for_one_call(&self.name))
    }

    /// Whether a key of the user's pays for the calls.
    pub fn uses_key(&self) -> bool {
        let named = self.key_variable.as_deref();
        !key::variables(self.api.vendor(), &self.base_url, named).is_empty()
    }

    /// The key to send. Only a server other than the vendor's may go without one.
    pub(crate) fn key(&self) -> Result<Option<ApiKey>> {
        let vendor = self.api.vendor();
        let key = ApiKey::for_server(vendor, &self.base_url, self.key_variable.as_deref())?;
        if key.is_none()
            && vendor.is_hosted_at(&self.base_url)
            && let Some(variable) = vendor.key_variables.first()
        {
            return Err(key::not_set(variable));
        }
        Ok(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Usage;

    /// What a call costs that writes 100,000 tokens.
    fn cents(name: &str, host: &str, prompt_tokens: u64) -> f64 {
        let model = ModelSettings {
            name: name.into(),
            base_url: format!("https://{host}/v1"),
            price: Price::known(name),
            ..ModelSettings::default_for(Api::vendor_of_model(name))
        };
        let price = model.call_price().unwrap();
        let prompt = Usage {
            fresh_input: prompt_tokens,
            ..Usage::default()
        };
        let call = Usage {
            output: 100_000,
            ..prompt
        };
        let usd = call.cost(Some(price)).usd.unwrap();
        assert!(prompt.affordable_output(price, usd).abs_diff(call.output) <= 1);
        (usd * 100.0).round()
    }

    #[test]
    fn long_prompts_and_regional_hosts_cost_more() {
        assert_eq!(cents("gpt-6.2-sol", "api.openai.com", 200_000), 140.0);
        assert_eq!(cents("gpt-6.2-sol", "eu.api.openai.com", 200_000), 154.0);
        assert_eq!(cents("gpt-6.2-sol", "api.openai.com", 300_000), 270.0);
        assert_eq!(
            cents("claude-opus-5-5", "api.anthropic.com", 300_000),
            320.0
        );
    }
}
