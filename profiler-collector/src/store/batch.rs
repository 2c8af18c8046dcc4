//! A request on its way into a store.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use profiler_model::{Profile, Room};
use profiler_proto::{DecodeError, ExportRequest, Origin};

use super::StoreError;

/// From a request's last byte to its answer, the wait for a worker included.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(25);

/// Is given what a store has taken and did not have before: these origins of the profiles, or all.
pub(super) type OnStored = Box<dyn Fn(&[Profile], Option<&[Origin]>) + Send + Sync>;

/// A request that is known to be valid.
pub(crate) struct Batch {
    pub request: ExportRequest,
    /// The request, decoded. None is empty.
    pub profiles: Vec<Profile>,
    /// When the store is to give up.
    pub deadline: Instant,
    /// The bytes that the store may use to write it.
    pub room: usize,
    pub on_stored: OnStored,
}

impl From<DecodeError> for StoreError {
    fn from(error: DecodeError) -> Self {
        match error.is_too_large() {
            true => Self::TooLarge(error.to_string()),
            false => Self::Refused(error.to_string()),
        }
    }
}

impl Batch {
    /// If `bytes` are owned, `room` has been charged for them, and gets that back.
    pub fn parse(bytes: Cow<'_, [u8]>, room: &Room) -> Result<Self, StoreError> {
        let mut request = profiler_proto::parse_within(&bytes, room)?;
        profiler_proto::complete(&mut request, || xxhash_rust::xxh3::xxh3_128(&bytes));
        if let Cow::Owned(bytes) = bytes {
            room.give_back(bytes.len());
        }
        Self::within(request, room)
    }

    #[cfg(test)]
    pub fn new(request: ExportRequest) -> Result<Self, StoreError> {
        Self::within(request, &Room::unlimited())
    }

    pub fn within(request: ExportRequest, room: &Room) -> Result<Self, StoreError> {
        let profiles = profiler_proto::decode_within(&request, room)?;
        let mut ids = HashSet::new();
        if let Some(id) = profiler_proto::profile_ids(&request).find(|&id| !ids.insert(id)) {
            return Err(StoreError::Refused(format!(
                "two profiles of one request have the profile_id {id:032x}"
            )));
        }
        Ok(Self::of(request, profiles))
    }

    /// Without a limit on the store's memory.
    pub fn of(request: ExportRequest, profiles: Vec<Profile>) -> Self {
        Self {
            request,
            profiles,
            deadline: Instant::now() + WRITE_TIMEOUT,
            room: usize::MAX,
            on_stored: Box::new(|_, _| ()),
        }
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
        // The new profiles take the memory of the old.
        self.profiles.clear();
        self.profiles = profiler_proto::decode(&self.request).map_err(std::io::Error::other)?;
        Ok(self)
    }
}
