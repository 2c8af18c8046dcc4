//! A request on its way into a store.

use std::collections::HashSet;

use profiler_model::Profile;
use profiler_proto::ExportRequest;

/// A request that is known to be valid.
pub(crate) struct Batch {
    pub request: ExportRequest,
    /// The request, decoded. None is empty.
    pub profiles: Vec<Profile>,
}

impl Batch {
    /// The error is a message for the sender.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        Self::new(profiler_proto::parse(bytes).map_err(|error| error.to_string())?)
    }

    /// The error is a message for the sender.
    pub fn new(request: ExportRequest) -> Result<Self, String> {
        let profiles = profiler_proto::decode(&request).map_err(|error| error.to_string())?;
        let mut ids = HashSet::new();
        if let Some(id) = profiler_proto::profile_ids(&request).find(|&id| !ids.insert(id)) {
            return Err(format!(
                "two profiles of one request have the profile_id {id:032x}"
            ));
        }
        Ok(Self { request, profiles })
    }

    /// The `profile_id`s, which a retry repeats. A sender may leave them out.
    pub fn ids(&self) -> impl Iterator<Item = u128> {
        profiler_proto::profile_ids(&self.request)
    }

    /// What is left without the profiles that were `stored` before.
    pub fn without(mut self, stored: impl Fn(u128) -> bool) -> std::io::Result<Self> {
        if !self.ids().any(&stored) {
            return Ok(self);
        }
        profiler_proto::retain_profiles(&mut self.request, |id| !stored(id));
        Self::new(self.request).map_err(std::io::Error::other)
    }
}
