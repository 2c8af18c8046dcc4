//! Generates the query API's messages, and the descriptors that reflection serves.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

/// These answers had no notes at first, and are unchanged where there are none.
const RARE: &str = "#[serde(skip_serializing_if = \"Vec::is_empty\")]";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/query.proto");
    let descriptors = protox::compile(["query.proto"], ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("query.descriptors"), descriptors.encode_to_vec())?;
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
