//! OTLP Profiles (`v1development`, in the layout of release 1.10), to and from the model.

mod codec;
mod complete;
mod decode;
mod encode;
pub mod http;
mod keys;
mod report;
mod retry;
pub mod secret;

pub use codec::Unparsed;
pub use complete::complete;
pub use decode::{
    DecodeError, JSON_GROWTH, Origin, decode, decode_trusted, decode_trusted_within,
    decode_with_origins, decode_with_origins_within, decode_within, from_json, parse,
    parse_trusted_within, parse_within,
};
pub use encode::{Part, encode, encode_all, split};
pub use keys::{Aliases, PYROSCOPE_ALIASES, add_aliased};
pub use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesPartialSuccess as PartialSuccess, ExportProfilesServiceRequest as ExportRequest,
    ExportProfilesServiceResponse as ExportResponse,
    profiles_service_client::ProfilesServiceClient,
    profiles_service_server::{ProfilesService, ProfilesServiceServer},
};
pub use report::AgentReport;
pub use retry::{Refusal, RpcStatus, retry_delay};

use opentelemetry_proto::tonic::common::v1 as common;
use opentelemetry_proto::tonic::profiles::v1development as wire;

/// The path of the one gRPC method.
pub const GRPC_METHOD: &str =
    "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
/// Where OTLP over HTTP posts profiles.
pub const HTTP_PATH: &str = "/v1development/profiles";
/// The media type of OTLP over HTTP.
pub const PROTOBUF: &str = "application/x-protobuf";

/// What to keep a request under: gRPC's usual limit of 4 MiB, less room for framing.
pub const MAX_SEND_BYTES: usize = (4 << 20) - (64 << 10);
/// The largest request to accept, after decompression.
pub const MAX_RECEIVE_BYTES: usize = 64 << 20;

/// The most frames in a stack, inlined ones included.
const MAX_FRAMES: usize = 16_384;
/// The most attributes on a resource, a profile, a sample, a location or a mapping.
const MAX_ATTRIBUTES: usize = 128;
/// The longest name, path or label.
const MAX_STRING_BYTES: usize = 64 << 10;

/// The `profile_id` of each profile in `request` that has one.
pub fn profile_ids(request: &ExportRequest) -> impl Iterator<Item = u128> {
    let scopes = request
        .resource_profiles
        .iter()
        .flat_map(|resource| &resource.scope_profiles);
    scopes
        .flat_map(|scope| &scope.profiles)
        .filter_map(profile_id)
}

/// Removes the profiles whose id `keep` refuses. Those without an id stay.
pub fn retain_profiles(request: &mut ExportRequest, mut keep: impl FnMut(u128) -> bool) {
    request.resource_profiles.retain_mut(|resource| {
        resource.scope_profiles.retain_mut(|scope| {
            scope
                .profiles
                .retain(|profile| profile_id(profile).is_none_or(&mut keep));
            !scope.profiles.is_empty()
        });
        !resource.scope_profiles.is_empty()
    });
}

fn profile_id(profile: &wire::Profile) -> Option<u128> {
    let id = u128::from_be_bytes(profile.profile_id.as_slice().try_into().ok()?);
    (id != 0).then_some(id)
}
