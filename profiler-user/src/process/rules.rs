//! Rules that include, exclude and relabel processes, by their labels.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, bail};
use profiler_model::{Selector, label};

use crate::host;
use crate::process::environment::Declared;
use crate::process::workloads::{self, Workload};

/// The revision of a service's source, under the name that Pyroscope's senders use.
const GIT_REF: &str = "service_git_ref";
const FORMS: &str =
    "a rule is `include {SELECTOR}`, `exclude {SELECTOR}` or `relabel {SELECTOR} NAME=VALUE...`";

/// `include {SELECTOR}`, `exclude {SELECTOR}` or `relabel {SELECTOR} NAME=VALUE...`
#[derive(Clone, Debug)]
pub struct Rule {
    selector: Selector,
    action: Action,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Include,
    Exclude,
    /// `${NAME}` in a value stands for that label.
    Relabel(Vec<(String, String)>),
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (verb, rest) = text.split_at(text.find('{').ok_or(FORMS)?);
        // A brace in a quoted value does not end the selector.
        let mut ends = rest.match_indices('}').map(|(at, _)| at + 1);
        let end = ends.find(|&end| rest[..end].parse::<Selector>().is_ok());
        let (selector, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let selector = selector
            .parse::<Selector>()
            .map_err(|error| error.to_string())?;
        let pairs = rest.split_whitespace().map(|pair| {
            let (name, value) = pair.split_once('=').filter(|(name, _)| !name.is_empty())?;
            Some((label::normalize(name).into_owned(), value.to_owned()))
        });
        let pairs = pairs.collect::<Option<Vec<_>>>().ok_or(FORMS)?;
        let action = match (verb.trim(), pairs.is_empty()) {
            ("include", true) => Action::Include,
            ("exclude", true) => Action::Exclude,
            ("relabel", false) => Action::Relabel(pairs),
            _ => return Err(FORMS.into()),
        };
        Ok(Self { selector, action })
    }
}

pub(crate) type LabelSet = BTreeMap<String, String>;

impl Rule {
    fn matches(&self, labels: &LabelSet) -> bool {
        self.selector
            .matches(|name| labels.get(name).map(String::as_str))
    }

    fn selects(&self) -> bool {
        !matches!(self.action, Action::Relabel(_))
    }
}

/// What is known of a process.
pub(crate) struct Facts<'a> {
    pub pid: u32,
    pub name: &'a [u8; 16],
    pub executable: Option<&'a str>,
    /// A runtime's name for it.
    pub script: Option<&'a str>,
    pub workload: &'a Workload,
    pub release: Release<'a>,
}

/// What a process's environment and its executable say of its service.
#[derive(Default)]
pub(crate) struct Release<'a> {
    pub declared: Option<&'a Declared>,
    pub built_version: Option<&'a str>,
    pub revision: Option<&'a str>,
}

/// The kernel cuts names at 15 bytes, even inside a character.
pub(crate) fn task_name(name: &[u8; 16]) -> String {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Turns facts into labels, and labels into verdicts.
#[derive(Clone)]
pub(crate) struct Rules {
    host: String,
    extra: LabelSet,
    rules: Vec<Rule>,
}

impl Rules {
    /// `labels` are added to every process's.
    pub fn new(labels: &[(String, String)], rules: &[Rule]) -> Self {
        let extra = labels.iter();
        Self {
            host: host::name(),
            extra: extra
                .map(|(name, value)| (label::normalize(name).into(), value.clone()))
                .collect(),
            rules: rules.into(),
        }
    }

    fn tested_names(&self) -> impl Iterator<Item = &str> {
        let selecting = self.rules.iter().filter(|rule| rule.selects());
        selecting
            .flat_map(|rule| rule.selector.matchers())
            .map(|matcher| matcher.name())
    }

    /// The kernel keeps one verdict for all processes with the same cgroups, executable and name, so
    /// a verdict can depend on nothing else.
    pub fn check(&self, has_kubernetes: bool) -> Result<()> {
        let own = [
            label::HOST,
            label::PROCESS_NAME,
            label::PROCESS_EXECUTABLE_NAME,
        ];
        let pods = workloads::POD_LABELS.into_iter().filter(|_| has_kubernetes);
        let known = own.into_iter().chain(workloads::CGROUP_LABELS).chain(pods);
        let known = Vec::from_iter(known.chain(self.extra.keys().map(String::as_str)));
        match self.tested_names().find(|name| !known.contains(name)) {
            Some(name) if workloads::POD_LABELS.contains(&name) => {
                bail!("a rule tests {name}, which needs --kubernetes-node")
            }
            Some(name) => bail!(
                "a rule cannot include or exclude by {name}: use {}",
                known.join(", ")
            ),
            None => Ok(()),
        }
    }

    /// Whether any process may be left out.
    pub fn selects(&self) -> bool {
        self.rules.iter().any(Rule::selects)
    }

    pub fn selects_by_pod(&self) -> bool {
        self.tested_names()
            .any(|name| workloads::POD_LABELS.contains(&name))
    }

    /// A process has to match an `include` rule, if there are any, and no `exclude` rule.
    pub fn includes(&self, facts: &Facts<'_>) -> bool {
        let labels = self.plain_labels(facts);
        let matches = |action| {
            let rules = self.rules.iter().filter(|rule| rule.action == action);
            rules
                .map(|rule| rule.matches(&labels))
                .reduce(|a, b| a || b)
        };
        matches(Action::Include).unwrap_or(true) && !matches(Action::Exclude).unwrap_or(false)
    }

    /// Each `relabel` rule sees what those before it have made.
    pub fn labels(&self, facts: &Facts<'_>) -> LabelSet {
        let mut labels = self.plain_labels(facts);
        for rule in &self.rules {
            if let Action::Relabel(pairs) = &rule.action
                && rule.matches(&labels)
            {
                let new = pairs
                    .iter()
                    .map(|(name, value)| (name.clone(), expand(value, &labels)));
                labels.extend(Vec::from_iter(new));
            }
        }
        labels
    }

    fn plain_labels(&self, facts: &Facts<'_>) -> LabelSet {
        let (pid, name, workload) = (facts.pid.to_string(), task_name(facts.name), facts.workload);
        let release = &facts.release;
        let declared =
            |field: fn(&Declared) -> &Option<String>| field(release.declared?).as_deref();
        let given = declared(|it| &it.name).or(workload.service.as_deref());
        // Kernel threads have no executable, and number themselves after a slash.
        let service = given.or(facts.script).or(facts.executable);
        // What someone has stated comes before what follows from a build.
        let version = declared(|it| &it.version)
            .or(workload.version.as_deref())
            .or(release.built_version)
            .or(workload.image_version.as_deref());
        let stage = declared(|it| &it.stage).or(workload.stage.as_deref());
        let own = [
            (label::HOST, Some(self.host.as_str())),
            (label::SERVICE_NAME, service.or(name.split('/').next())),
            (label::PROCESS_PID, Some(&pid)),
            (label::PROCESS_NAME, Some(&name)),
            (label::PROCESS_EXECUTABLE_NAME, facts.executable),
            (label::PROCESS_SCRIPT, given.and(facts.script)),
            (label::SERVICE_VERSION, version),
            (label::STAGE, stage),
            (GIT_REF, release.revision),
        ];
        let own = own
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?.into())));
        let located = workload
            .labels
            .iter()
            .map(|(name, value)| ((*name).into(), value.clone()));
        own.chain(located).chain(self.extra.clone()).collect()
    }
}

fn expand(template: &str, labels: &LabelSet) -> String {
    let (mut text, mut rest) = (String::new(), template);
    while let Some((before, tail)) = rest.split_once("${")
        && let Some((name, after)) = tail.split_once('}')
    {
        text.extend([
            before,
            labels
                .get(&*label::normalize(name))
                .map_or("", String::as_str),
        ]);
        rest = after;
    }
    text + rest
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rules(texts: &[&str]) -> Rules {
        Rules::new(
            &[],
            &Vec::from_iter(texts.iter().map(|text| text.parse().unwrap())),
        )
    }

    fn with_facts<T>(executable: &str, work: impl FnOnce(&Facts<'_>) -> T) -> T {
        work(&Facts {
            pid: 1,
            name: b"worker\0\0\0\0\0\0\0\0\0\0",
            executable: Some(executable),
            script: None,
            workload: &Workload::default(),
            release: Release::default(),
        })
    }

    #[test]
    fn exclusion_beats_inclusion() {
        let rules = rules(&[
            r#"exclude {process_executable_name="ab"}"#,
            r#"include{process_executable_name=~"a.{1}"}"#,
            r#"include {process_executable_name="c"}"#,
        ]);
        let verdicts = ["aa", "ab", "c", "d"].map(|name| with_facts(name, |it| rules.includes(it)));
        assert_eq!(verdicts, [true, false, true, false]);
    }

    #[test]
    fn relabelling_goes_in_order() {
        let rules = rules(&[
            r#"relabel {service_name="a"} service_name=${process_name}-${service.name} team=${x"#,
            r#"relabel {service_name="worker-a"} process_pid="#,
        ]);
        let labels = with_facts("a", |it| rules.labels(it));
        let values = ["service_name", "team", "process_pid"].map(|name| &*labels[name]);
        assert_eq!(values, ["worker-a", "${x", ""]);
    }

    #[test]
    fn what_the_kernel_cannot_tell_apart_is_refused() {
        let check = |text| rules(&[text]).check(false).unwrap_err().to_string();
        assert!(check(r#"exclude {service_name="a"}"#).contains("by service_name: use host"));
        assert!(check(r#"include {k8s_pod_name="a"}"#).contains("--kubernetes-node"));
        for text in [
            "exclude",
            "drop {}",
            "include {} a=b",
            "relabel {}",
            "relabel {} a",
        ] {
            assert_eq!(text.parse::<Rule>().unwrap_err(), FORMS);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_quoted_value_is_matched_whole(value in "[a-c{}$ =,\u{e9}]{1,12}") {
            let rules = rules(&[&format!("relabel {{service_name=`{value}`}} copy=${{service_name}}")]);
            prop_assert_eq!(&with_facts(&value, |it| rules.labels(it))["copy"], &value);
        }
    }
}
