//! The options that say which frames a table or a file shows.

use profiler_collector::api;

#[derive(clap::Args, Debug, Default)]
pub struct Lens {
    /// Hide the native frames in scripts' stacks. A hidden frame's time goes to its caller
    #[arg(long)]
    no_native: bool,

    /// Hide the kernel's frames
    #[arg(long)]
    no_kernel: bool,

    /// Show only your own code: no standard library, vendor, site-packages, node_modules, module cache or crate registry
    #[arg(long)]
    only_mine: bool,

    /// Count code as your own if its path holds this text. May be repeated
    #[arg(long, value_name = "TEXT")]
    mine: Vec<String>,

    /// Count code as a library's if its path holds this text. May be repeated
    #[arg(long, value_name = "TEXT")]
    not_mine: Vec<String>,

    /// Keep the stacks that hold this function, and start them at it
    #[arg(long, value_name = "FUNCTION")]
    focus: Option<String>,

    /// The order of a table [default: self]
    #[arg(long, value_parser = ["self", "total"])]
    sort: Option<String>,
}

impl Lens {
    /// `query`, with these options.
    pub fn on(&self, query: api::Query) -> api::Query {
        api::Query {
            no_native: self.no_native,
            no_kernel: self.no_kernel,
            only_mine: self.only_mine,
            mine: self.mine.join(","),
            not_mine: self.not_mine.join(","),
            focus: self.focus.clone().unwrap_or_default(),
            sort: self.sort.clone().unwrap_or_default(),
            ..query
        }
    }
}
