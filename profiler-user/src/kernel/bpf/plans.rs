//! Where each process keeps its requests.

use aya::maps::{HashMap, MapData};
use profiler_unwind::request::plan::Plan;

use super::Plain;
use crate::kernel::Settings;

pub(crate) struct Plans(pub(super) HashMap<MapData, u64, Plain<Plan>>);

impl Plans {
    pub(super) fn capacity(settings: &Settings) -> u32 {
        match settings.request_labels {
            true => Plan::CAPACITY,
            false => 1,
        }
    }

    /// After a write that fails, the process's samples have no request.
    pub fn set(&mut self, image: u64, plan: Option<Plan>) {
        if plan.is_none_or(|plan| self.0.insert(image, Plain(plan), 0).is_err()) {
            let _ = self.0.remove(&image);
        }
    }
}
