//! The options of an agent that runs without end: its own limits, and how it labels processes.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use profiler_user::{Kubernetes, Options, Rule};

use crate::parse;

/// Where Kubernetes puts a pod's own credentials.
const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const AUTHORITY: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

#[derive(clap::Args, Debug)]
pub struct ContinuousArgs {
    /// Lower the rate while the agent takes more than this share of one CPU, in percent
    #[arg(long, value_name = "PERCENT", value_parser = parse::percent)]
    max_cpu: Option<f64>,
    /// Empty the caches while the agent, its helper and its eBPF maps take more than this
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_memory: Option<u64>,
    /// 'include SELECTOR', 'exclude SELECTOR' or 'relabel SELECTOR K=V...'. May be repeated
    #[arg(long, value_name = "RULE", help_heading = "Labels and rules")]
    rule: Vec<Rule>,
    /// Let OTEL_SERVICE_NAME or DD_SERVICE in a process's environment name its service
    /// [default: true for up]
    #[arg(
        long,
        value_name = "BOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        value_parser = BoolishValueParser::new(),
        hide_possible_values = true,
        help_heading = "Labels and rules"
    )]
    pub service_from_env: Option<bool>,
    /// Watch the pods of this Kubernetes node, and label their processes
    #[arg(long, value_name = "NAME", help_heading = "Labels and rules")]
    kubernetes_node: Option<String>,
    /// The API server [default: the one that a pod's variables name]
    #[arg(
        long,
        value_name = "URL",
        requires = "kubernetes_node",
        help_heading = "Labels and rules"
    )]
    kubernetes_url: Option<String>,
    /// A token that may list and watch pods
    #[arg(long, value_name = "FILE", default_value = TOKEN, help_heading = "Labels and rules")]
    kubernetes_token_file: PathBuf,
    /// The authority of the API server's certificate
    #[arg(long, value_name = "FILE", default_value = AUTHORITY, help_heading = "Labels and rules")]
    kubernetes_ca: PathBuf,
}

impl ContinuousArgs {
    pub fn apply(self, options: &mut Options) -> anyhow::Result<()> {
        options.is_continuous = true;
        options.max_cpu = self.max_cpu;
        options.max_memory = self.max_memory;
        options.rules = self.rule;
        options.service_from_env = self.service_from_env.unwrap_or(false);
        if let Some(node) = self.kubernetes_node {
            let url = self.kubernetes_url.or_else(own_cluster);
            options.kubernetes = Some(Kubernetes {
                url: url.context("outside a pod, --kubernetes-node needs --kubernetes-url")?,
                node,
                token_file: self.kubernetes_token_file,
                ca: self.kubernetes_ca,
            });
        }
        Ok(())
    }
}

fn own_cluster() -> Option<String> {
    let host = std::env::var("KUBERNETES_SERVICE_HOST").ok()?;
    let port = std::env::var("KUBERNETES_SERVICE_PORT").unwrap_or("443".into());
    let host = if host.contains(':') {
        format!("[{host}]")
    } else {
        host
    };
    Some(format!("https://{host}:{port}"))
}
