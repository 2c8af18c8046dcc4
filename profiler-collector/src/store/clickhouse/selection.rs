//! The part of a statement from `FROM` to `WHERE`: it unpacks rows into samples, and joins them to
//! those labels of their series that the statement uses.

use profiler_model::{Link, label};

use super::client::Client;
use super::tables::{SAMPLES, SERIES};
use super::wire::literal;
use super::{day, hour};
use crate::store::{MILLISECOND, Query};

/// A sample's time, in Unix milliseconds.
pub(super) const TIME: &str = "toUInt64(toInt64(hour) * 3600000 + since)";
/// The labels that a sample has apart from its series, each with its value or `''`.
pub(super) const OF_SAMPLE: [(&str, &str); 3] = [
    (label::CPU, "if(cpu < 0, '', toString(cpu))"),
    (Link::LABELS[0], "lower(hex(trace_id))"),
    (Link::LABELS[1], "lower(hex(span_id))"),
];

/// The rows of any table that lie on the days of the range.
pub(super) fn days(query: &Query) -> String {
    let (first, last) = (day(query.range.start), day(query.range.end));
    format!("day >= {first} AND day <= {last}")
}

/// A label in the `process` or `own` set of a series, or `''`.
pub(super) fn label_in(set: &str, name: &str) -> String {
    format!("{set}_values[indexOf({set}_names, {})]", literal(name))
}

/// A series' value of a label, or `''`. It is `None` if a sample may have another.
pub(super) fn label_of_series(name: &str) -> Option<String> {
    let is_apart = name == label::SERVICE_NAME || OF_SAMPLE.iter().any(|it| it.0 == name);
    (!is_apart).then(|| either_set(name))
}

fn either_set(name: &str) -> String {
    let (own, process) = (label_in("own", name), label_in("process", name));
    format!("if(has(own_names, {}), {own}, {process})", literal(name))
}

#[derive(Clone)]
pub(super) struct Selection {
    tables: [String; 2],
    days: String,
    /// Conditions on samples, and on series. Each starts with `AND`.
    samples: String,
    series: String,
    /// Expressions of a series, which samples see as `label_0` and so on.
    columns: Vec<String>,
}

impl Selection {
    /// The samples in the range.
    pub fn new(client: &Client, query: &Query) -> Self {
        let (start, end) = (query.range.start, query.range.end);
        let [first, next] = [start, end].map(|it| it.div_ceil(MILLISECOND));
        let (first_hour, last_hour) = (hour(start), hour(end));
        Self {
            tables: [SAMPLES, SERIES].map(|it| client.table(it)),
            days: days(query),
            samples: format!(
                " AND hour >= {first_hour} AND hour <= {last_hour} AND {TIME} >= {first} AND {TIME} < {next}"
            ),
            series: String::new(),
            columns: Vec::new(),
        }
    }

    pub fn and(&mut self, condition: &str) {
        self.samples += &format!(" AND {condition}");
    }

    pub fn and_series(&mut self, condition: &str) {
        self.series += &format!(" AND {condition}");
    }

    /// The name under which samples have an expression of their series.
    pub fn join(&mut self, expression: &str) -> String {
        let known = self.columns.iter().position(|it| it == expression);
        let position = known.unwrap_or(self.columns.len());
        self.columns
            .extend(known.is_none().then(|| expression.to_owned()));
        format!("label_{position}")
    }

    /// A sample's value of a label, or `''`.
    pub fn label(&mut self, name: &str) -> String {
        if name == label::SERVICE_NAME {
            return "service".into();
        }
        let of_series = self.join(&either_set(name));
        match OF_SAMPLE.iter().find(|it| it.0 == name) {
            Some((_, own)) => format!("if(empty({own}), {of_series}, {own})"),
            None => of_series,
        }
    }

    /// `FROM` the series that pass their conditions, whether they have samples or not.
    pub fn all_series(&self) -> String {
        format!("FROM {} WHERE {}{}", self.tables[1], self.days, self.series)
    }

    /// `FROM` the series that have a selected sample.
    pub fn found_series(&self) -> String {
        let (all, samples) = (self.all_series(), self.copies());
        format!("{all} AND id GLOBAL IN (SELECT series {samples} GROUP BY series)")
    }

    /// `FROM` each sample, once.
    pub fn samples(&self) -> String {
        self.from("FINAL")
    }

    /// The same, with the copies that retries have left, which is quicker.
    pub fn copies(&self) -> String {
        self.from("")
    }

    fn from(&self, modifier: &str) -> String {
        let (all, table) = (self.all_series(), &self.tables[0]);
        let (mut join, mut conditions) = (String::new(), format!("{}{}", self.days, self.samples));
        if !self.columns.is_empty() {
            let columns = self.columns.iter().enumerate();
            let columns =
                String::from_iter(columns.map(|(number, it)| format!(", {it} AS label_{number}")));
            join = format!(
                "GLOBAL ALL INNER JOIN (SELECT id AS series{columns} {all} LIMIT 1 BY series) AS labelled USING series"
            );
        } else if !self.series.is_empty() {
            conditions += &format!(" AND series GLOBAL IN (SELECT id {all})");
        }
        format!(
            "FROM {table} {modifier} ARRAY JOIN arrayCumSum(gaps) AS since, cpus AS cpu, stacks AS stack, \
             amounts AS value, counts AS observations, trace_ids AS trace_id, span_ids AS span_id {join} WHERE {conditions}"
        )
    }
}
