//! The tools, and their arguments, which are fields of the query API.

use rmcp::model::{JsonObject, ToolAnnotations};
use serde_json::{Value, json};

use super::answers::{self, Ask};
use super::reply::{MAX_ROWS, Reply};
use crate::query::Failure;
use crate::{api, schema};

/// The arguments of every tool.
const SELECT: &str = "selector from to mode event unit kind";

pub(super) struct Tool {
    pub name: &'static str,
    description: &'static str,
    /// Its own arguments. `function` and no other is required.
    fields: &'static str,
    /// The default of `limit`.
    rows: u32,
    answer: fn(Ask<'_>, &api::Query) -> Result<Reply, Failure>,
}

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "services",
        description: "Lists the services by their CPU time, with the labels and measures that there are to select by. \
            With `by` it lists the values of another label, such as service_version or host.",
        fields: "by limit",
        rows: 20,
        answer: answers::services,
    },
    Tool {
        name: "hot_spots",
        description: "Lists the functions, or with `lines` the source lines, that take the most time. \
            `only_mine` charges libraries to the application's code that called them. \
            With the mode wall or tasks it leads with the lines that wait, and with memory it is in bytes.",
        fields: "lines sort only_mine mine not_mine no_native no_kernel focus limit",
        rows: 15,
        answer: answers::hot_spots,
    },
    Tool {
        name: "callers",
        description: "Shows who calls a function, what it calls, and which of its lines take its time. \
            `no_native` counts an interpreter's own code as the script's, as `hot_spots` does. \
            For a partial name it suggests whole ones.",
        fields: "function origin start_line only_mine mine not_mine no_native no_kernel limit",
        rows: 10,
        answer: answers::callers,
    },
    Tool {
        name: "source",
        description: "Shows a function's source with the time of each line, and says if the text may not be what ran. \
            Of a function with over `limit` lines it shows the costliest.",
        fields: "function origin start_line limit",
        rows: 40,
        answer: answers::source,
    },
    Tool {
        name: "compare",
        description: "Compares the selected samples with a base, such as another version, time or file. \
            It names the functions that cause the change, and says whether each is real, noise, or rests on too little data. \
            It needs base_selector, or base_from and base_to.",
        fields: "base_selector base_from base_to min_change per only_mine mine not_mine limit",
        rows: 8,
        answer: answers::compare,
    },
    Tool {
        name: "regressions",
        description: "Lists what got slower in each service, between its last two versions or since a change point, \
            with the cores that it costs and the function that causes it. The default range is a day, and `limit` counts services.",
        fields: "min_change mine not_mine limit",
        rows: MAX_ROWS,
        answer: answers::regressions,
    },
    Tool {
        name: "endpoints",
        description: "Ranks the endpoints of requests by CPU time and by waiting, each with what it waited for longest. \
            It covers every mode at once.",
        fields: "limit",
        rows: 10,
        answer: answers::endpoints,
    },
    Tool {
        name: "memory",
        description: "Shows each service's memory over the range, the OOM kills, the lines that gained most bytes between `from` and `to`, \
            and the stacks that only ever grew, as a leak does.",
        fields: "mine not_mine limit",
        rows: 8,
        answer: answers::memory,
    },
];

impl Tool {
    fn fields(&self) -> impl Iterator<Item = &'static str> {
        self.fields.split(' ').chain(SELECT.split(' '))
    }

    pub fn definition(&self) -> rmcp::model::Tool {
        let property = |name: &str| {
            let field = schema::query_field(name);
            let mut schema = schema::described(field.value_schema(), field.comment);
            if name == "limit" {
                (schema["default"], schema["maximum"]) = (self.rows.into(), MAX_ROWS.into());
            }
            (name.to_owned(), schema)
        };
        let required = Vec::from_iter(self.fields().filter(|&name| name == "function"));
        let properties = JsonObject::from_iter(self.fields().map(property));
        let schema = [
            ("type", json!("object")),
            ("properties", properties.into()),
            ("required", required.into()),
            ("additionalProperties", false.into()),
        ];
        let schema = JsonObject::from_iter(schema.map(|(name, value)| (name.into(), value)));
        let hints = ToolAnnotations::new().read_only(true).open_world(false);
        rmcp::model::Tool::new(self.name, self.description, schema).annotate(hints)
    }

    pub fn query(&self, mut arguments: JsonObject) -> Result<api::Query, Failure> {
        // Some models spell out what they leave out.
        arguments.retain(|_, value| !value.is_null());
        let parse = |arguments| serde_json::from_value::<api::Query>(arguments);
        for (name, value) in &arguments {
            if !self.fields().any(|field| field == name) {
                let (tool, fields) = (self.name, Vec::from_iter(self.fields()).join(", "));
                return Err(Failure::Invalid(format!(
                    "{tool} takes {fields}, and not {name:?}"
                )));
            }
            parse(json!({ name: value }))
                .map_err(|error| Failure::Invalid(format!("bad `{name}`: {error}")))?;
        }
        let query = parse(Value::Object(arguments)).map_err(Failure::invalid)?;
        let limit = match query.limit {
            0 => self.rows,
            1..=MAX_ROWS => query.limit,
            _ => return Err(Failure::Invalid(format!("`limit` is at most {MAX_ROWS}"))),
        };
        Ok(api::Query { limit, ..query })
    }

    pub fn run(&self, ask: Ask<'_>, query: &api::Query) -> Result<String, Failure> {
        Ok((self.answer)(ask, query)?.render())
    }
}
