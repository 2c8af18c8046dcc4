//! Generates the query API's messages, the descriptors that reflection serves, and the tables of `schema`.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use protox::prost_reflect::{DescriptorPool, FieldDescriptor, Kind};

/// These answers had no notes at first, and are unchanged where there are none.
const RARE: &str = "#[serde(skip_serializing_if = \"Vec::is_empty\")]";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/query.proto");
    let descriptors = protox::compile(["query.proto"], ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("query.descriptors"), descriptors.encode_to_vec())?;
    let pool = DescriptorPool::from_file_descriptor_set(descriptors.clone())?;
    fs::write(out.join("schema.rs"), schema(&pool))?;
    prost_build::Config::new()
        .btree_map(["."])
        .disable_comments(["."])
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")
        // An older collector's answer lacks the later fields.
        .message_attribute(".", "#[serde(default)]")
        .message_attribute("Query", "#[serde(deny_unknown_fields)]")
        .field_attribute("self", "#[serde(rename = \"self\")]")
        .field_attribute("MeasuresAnswer.notes", RARE)
        .field_attribute("LabelNamesAnswer.notes", RARE)
        .compile_fds(descriptors)?;
    Ok(())
}

/// The methods and the messages, as Rust.
fn schema(pool: &DescriptorPool) -> String {
    let files = Vec::from_iter(pool.file_descriptor_protos());
    let sources = files.iter().flat_map(|file| &file.source_code_info);
    let locations = Vec::from_iter(sources.flat_map(|source| &source.location));
    let head = |name: &str, path: &[i32]| {
        let location = locations.iter().find(|it| it.path == path);
        let comment = location.map_or("", |it| it.leading_comments());
        let comment = Vec::from_iter(comment.split_whitespace()).join(" ");
        format!("name: {name:?}, comment: {comment:?}")
    };
    let mut code = String::from("pub(crate) const METHODS: &[Method] = &[\n");
    for service in pool.services() {
        for method in service.methods() {
            let (head, answer) = (head(method.name(), method.path()), method.output());
            code += &format!("Method {{ {head}, answer: {:?} }},\n", answer.name());
        }
    }
    code += "];\npub(crate) const MESSAGES: &[Message] = &[\n";
    for message in pool.all_messages().filter(|it| !it.is_map_entry()) {
        let own = head(message.name(), message.path());
        code += &format!("Message {{ {own}, fields: &[\n");
        for field in message.fields() {
            let (head, (shape, kind)) = (head(field.name(), field.path()), form(&field));
            code += &format!("Field {{ {head}, shape: Shape::{shape}, kind: {kind:?} }},\n");
        }
        code += "] },\n";
    }
    code + "];\n"
}

/// A field's `Shape`, and the type of its values.
fn form(field: &FieldDescriptor) -> (&'static str, String) {
    let kind = match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            return ("Map", form(&entry.map_entry_value_field()).1);
        }
        Kind::Message(message) => message.name().to_owned(),
        scalar => format!("{scalar:?}"),
    };
    match (field.is_list(), field.supports_presence()) {
        (true, _) => ("List", kind),
        (false, true) => ("Optional", kind),
        (false, false) => ("One", kind),
    }
}
