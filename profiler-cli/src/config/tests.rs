use clap::{CommandFactory, FromArgMatches, Parser};

use super::*;

#[derive(Debug, Parser)]
enum Cli {
    Serve(Serve),
}

#[derive(Debug, clap::Args)]
struct Serve {
    #[arg(long)]
    data_dir: String,
    #[arg(short = 'F', long, default_value_t = 19)]
    frequency: u32,
    #[arg(long)]
    label: Vec<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
struct Target {
    #[arg(long)]
    pid: Option<u32>,
    #[arg(long)]
    all: bool,
}

fn parse(
    flags: &[&str],
    variables: &[(&str, &str)],
    file: impl AsRef<[u8]>,
) -> Result<Serve, String> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file).unwrap();
    let start = ["test", "serve", "--config", path.path().to_str().unwrap()];
    let arguments = start.iter().chain(flags).map(OsString::from).collect();
    let variable = |name: &str| {
        variables
            .iter()
            .find(|pair| pair.0 == name)
            .map(|pair| pair.1.into())
    };
    let root = extend(Cli::command(), &["serve"]);
    let arguments = complete(&root, arguments, variable).map_err(|error| format!("{error:#}"))?;
    let matches = root
        .try_get_matches_from(arguments)
        .map_err(|error| error.to_string())?;
    let Cli::Serve(serve) = Cli::from_arg_matches(&matches).unwrap();
    Ok(serve)
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let file = "data_dir = 'd'\nfrequency = 1";
    let variables = [("PILOTLIGHT_FREQUENCY", "2")];
    assert_eq!(parse(&[], &[], "data-dir = 'd'").unwrap().frequency, 19);
    assert_eq!(parse(&[], &[], file).unwrap().frequency, 1);
    assert_eq!(parse(&[], &variables, file).unwrap().frequency, 2);
    assert_eq!(parse(&["-F", "3"], &variables, file).unwrap().frequency, 3);
}

#[test]
fn a_higher_source_overrides_an_alternative_or_a_switch() {
    let file = "data_dir = 'd'\nall = true";
    assert!(parse(&[], &[], file).unwrap().target.all);
    assert!(
        !parse(&[], &[("PILOTLIGHT_ALL", "false")], file)
            .unwrap()
            .target
            .all
    );
    let target = parse(&["--pid", "7"], &[], file).unwrap().target;
    assert_eq!((target.pid, target.all), (Some(7), false));
}

#[test]
fn a_repeated_option_is_a_list_a_table_or_comma_separated() {
    for (variable, file) in [
        ("", "label = ['a=1', 'b=x']"),
        ("", "[label]\na = 1\nb = 'x'"),
        ("a=1, b=x", "label = 'c=3'"),
    ] {
        let serve = parse(&["--data-dir=d"], &[("PILOTLIGHT_LABEL", variable)], file).unwrap();
        assert_eq!(serve.label, ["a=1", "b=x"]);
    }
}

#[test]
fn errors_name_their_source() {
    for (variable, file, expected) in [
        ("", "frequncy = 1", "unknown key \"frequncy\""),
        ("", "frequency = 'fast'", "the key \"frequency\""),
        ("", "frequency = [1, 2]", "one value"),
        ("", "all = 'maybe'", "true or false"),
        ("", "data_dir = 'a'\ndata-dir = 'b'", "twice"),
        ("", "\nfrequency 1", "line 2"),
        ("fast", "", "PILOTLIGHT_FREQUENCY: invalid value 'fast'"),
    ] {
        let error = parse(&[], &[("PILOTLIGHT_FREQUENCY", variable)], file).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}data_dir = 'données'\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    for file in [
        Vec::from(text),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(parse(&[], &[], file).unwrap().data_dir, "données");
    }
}
