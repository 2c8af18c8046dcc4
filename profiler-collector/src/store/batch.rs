//! A request on its way into a store.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::{Duration, Instant};

use profiler_model::{Profile, Room};
use profiler_proto::{DecodeError, ExportRequest, Origin};
use prost::Message;

use super::StoreError;

/// From a request's last byte to its answer, the wait for a worker included.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(25);

/// Is given what a store has taken and did not have before: these origins of the profiles, or all.
pub(super) type OnStored = Box<dyn Fn(&[Profile], Option<&[Origin]>) + Send + Sync>;

/// A request that is known to be valid.
pub(crate) struct Batch {
    pub request: ExportRequest,
    /// The bytes that it came in, if they still say the same.
    pub encoded: Option<Vec<u8>>,
    /// The request, decoded. None is empty.
    pub profiles: Vec<Profile>,
    pub origins: Vec<Origin>,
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
    /// If `bytes` are owned, `room` has been charged for them.
    pub fn parse(bytes: Cow<'_, [u8]>, room: &Room) -> Result<Self, StoreError> {
        let mut request = profiler_proto::parse_within(&bytes, room)?;
        let was_completed =
            profiler_proto::complete(&mut request, || xxhash_rust::xxh3::xxh3_128(&bytes));
        match bytes {
            Cow::Borrowed(_) if !was_completed => room.take(bytes.len())?,
            Cow::Owned(_) if was_completed => room.give_back(bytes.len()),
            _ => {}
        }
        let encoded = (!was_completed).then(|| bytes.into_owned());
        Ok(Self {
            encoded,
            ..Self::within(request, room)?
        })
    }

    #[cfg(test)]
    pub fn new(request: ExportRequest) -> Result<Self, StoreError> {
        Self::within(request, &Room::unlimited())
    }

    pub fn within(request: ExportRequest, room: &Room) -> Result<Self, StoreError> {
        let (profiles, origins) = profiler_proto::decode_with_origins_within(&request, room)?;
        let mut ids = HashSet::new();
        if let Some(id) = profiler_proto::profile_ids(&request).find(|&id| !ids.insert(id)) {
            return Err(StoreError::Refused(format!(
                "two profiles of one request have the profile_id {id:032x}"
            )));
        }
        Ok(Self {
            origins,
            ..Self::of(request, profiles)
        })
    }

    /// Without origins, or a limit on the store's memory.
    pub fn of(request: ExportRequest, profiles: Vec<Profile>) -> Self {
        Self {
            request,
            encoded: None,
            profiles,
            origins: Vec::new(),
            deadline: Instant::now() + WRITE_TIMEOUT,
            room: usize::MAX,
            on_stored: Box::new(|_, _| ()),
        }
    }

    pub fn encoded(&self) -> Cow<'_, [u8]> {
        (self.encoded.as_deref()).map_or_else(|| self.request.encode_to_vec().into(), Cow::Borrowed)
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
        (self.encoded, self.profiles, self.origins) = Default::default();
        let decoded = profiler_proto::decode_with_origins_within(&self.request, &Room::unlimited());
        (self.profiles, self.origins) = decoded.map_err(std::io::Error::other)?;
        Ok(self)
    }
}
