//! A collector's HTTP address, as the commands that read from it and write to it reach it.

use std::time::Duration;

use anyhow::{Context, anyhow};
use profiler_proto::http::tls_advice;
use ureq::http::{Response, Uri, header};
use ureq::{Agent, Body, RequestBuilder};

use crate::security::ClientArgs;

pub const ADVICE: &str = "--url takes the address that the collector prints after `ui:`";

#[derive(clap::Args)]
pub struct Remote {
    /// The collector's HTTP address
    #[arg(long, default_value = "http://127.0.0.1:4040")]
    url: String,

    #[command(flatten)]
    security: ClientArgs,
}

impl Remote {
    pub fn url(&self) -> &str {
        self.url.trim_end_matches('/')
    }

    /// The URL with its scheme, which `--url` may leave out.
    pub fn base(&self) -> String {
        let url = self.url();
        let scheme = if url.contains("://") { "" } else { "http://" };
        format!("{scheme}{url}")
    }

    /// Starts a request to a route under `/api/v1/`, by a `method` such as [`Agent::get`].
    pub fn request<B>(
        &self,
        method: fn(&Agent, Uri) -> RequestBuilder<B>,
        route: &str,
        timeout: Duration,
    ) -> anyhow::Result<RequestBuilder<B>> {
        let (url, credentials) = (self.url(), self.security.credentials());
        let route = format!("{}/api/v1/{route}", self.base()).parse();
        let route: Uri = route.with_context(|| format!("{url:?} is not a URL ({ADVICE})"))?;
        let config = credentials
            .http_client(&route)?
            .timeout_global(Some(timeout));
        let request = method(&config.build().into(), route);
        Ok(match credentials.authorization()? {
            Some(token) => request.header(header::AUTHORIZATION, token),
            None => request,
        })
    }

    /// The error for a request that got no answer.
    pub fn unreachable(&self, error: &ureq::Error) -> anyhow::Error {
        let url = self.url();
        match tls_advice(&error.to_string()) {
            Some(advice) => anyhow!("cannot reach a collector at {url}: {advice} ({error})"),
            None => anyhow!("cannot reach a collector at {url} (is it running? {ADVICE}): {error}"),
        }
    }

    /// The error for any answer but the expected one. `what` was asked for.
    pub fn refusal(&self, what: &str, mut response: Response<Body>) -> anyhow::Error {
        let (status, body) = (response.status(), response.body_mut());
        let is_explained = body.mime_type() == Some("text/plain") && !status.is_success();
        match body.read_to_string().ok().filter(|_| is_explained) {
            Some(reason) => {
                let reason = reason.replace(char::is_control, " ");
                anyhow!("the collector refused {what} ({status}): {reason}")
            }
            None => anyhow!(
                "{} does not answer like a collector ({status}): {ADVICE}",
                self.url()
            ),
        }
    }
}
